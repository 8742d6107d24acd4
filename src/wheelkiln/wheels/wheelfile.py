"""Unpacks a wheel, edits its name and version, and packs it reproducibly."""

import base64
import calendar
import csv
import hashlib
import io
import re
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Axis

from .binaries import UnpackedWheel, find_binaries, imported_symbols
from .filenames import WheelName, name_in_files
from .portability import calls_only_stable_abi, serves_later_frameworks

_ZIP_EPOCH = 315532800


def unpack(wheel: Path, folder: Path) -> None:
    """Extract a wheel into a folder, keeping the executable bits."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = Path(archive.extract(member, folder))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise WheelkilnError(f"{wheel.name} is damaged: {error}") from None


def open_wheel(wheel: Path, folder: Path, *, is_audited: bool = False) -> UnpackedWheel:
    """Unpack a finished wheel into a folder, and read its binaries."""
    unpack(wheel, folder)
    return UnpackedWheel(wheel, folder, find_binaries(folder), is_audited)


def label(folder: Path, filename: str, target: WheelTarget) -> str:
    """Write the cell into an unpacked wheel's version and requirements.

    Return the wheel's new file name. The version doesn't name the framework if the wheel has no
    pin, or uses the stable ABI and so is pinned only from below.
    """
    cell, nightly = target.cell, target.nightly
    metadata, axis = _Metadata(folder), cell.framework
    own = metadata.get("Version")
    if axis and not target.wheel.pin:
        metadata.add(axis.name)
        cell = cell._replace(framework=None)
    elif axis and _uses_stable_abi(folder, axis):
        is_prerelease = Version(axis.version).is_prerelease
        metadata.pin(axis.name, f">={axis.version if is_prerelease else axis.minor}")
        cell = cell._replace(framework=None)
    elif axis:
        metadata.pin(axis.name, f"=={axis.minor}.*")
    local = ".".join(filter(None, (target.missing_features, cell.local_version)))
    version = with_local_version(nightly.version(own) if nightly else own, local)
    # Older backends keep the capitals and dots of a project's name, which PyPI refuses.
    is_normalized = filename.startswith(name_in_files(metadata.get("Name")) + "-")
    if is_normalized and not (local or nightly or axis):
        return filename
    if nightly:
        metadata.rename(nightly.name(metadata.get("Name")))
    return metadata.save(filename, version)


def _uses_stable_abi(folder: Path, axis: Axis) -> bool:
    """Return whether an unpacked wheel also works with later versions of its framework.

    Its binaries must call the framework, and only through the stable ABI. One that calls nothing
    may still depend on layouts from the headers. The package must not rule the next version out.
    """
    if not serves_later_frameworks(requirements_of(folder), axis):
        return False
    return calls_only_stable_abi(imported_symbols(find_binaries(folder)), axis)


def edit_requirements(folder: Path, replaced: Mapping[str, str], added: Sequence[str]) -> list[str]:
    """Change an unpacked wheel's requirements, and return the keys of `replaced` that it lacks.

    `replaced` maps a package to its new requirement, or to "" to remove it. A requirement in
    `added` is left out if the wheel always requires that package already.
    """
    metadata = _Metadata(folder)
    missing = [name for name, text in replaced.items() if not metadata.replace(name, text)]
    for text in added:
        metadata.add(text)
    metadata.write()
    return missing


def requirements_of(folder: Path) -> list[Requirement]:
    """Return an unpacked wheel's requirements, with those of its extras."""
    return [requirement for _, requirement in _Metadata(folder).all_requirements()]


def make_platform_specific(folder: Path) -> None:
    """Move an unpacked wheel's pure files to its root, and mark that as platform-specific.

    A build that only overrides `root_is_pure` leaves its libraries in `purelib`, where auditwheel
    refuses them.
    """
    info = _dist_info(folder)
    text = (info / "WHEEL").read_text(encoding="utf-8")
    text = re.sub(r"(?im)^(Root-Is-Purelib:) *true", r"\1 false", text)
    (info / "WHEEL").write_text(text, encoding="utf-8")
    move_to_root(folder, "purelib")


def move_to_root(folder: Path, scheme: str) -> None:
    """Move the files of `purelib` or `platlib` out of an unpacked wheel's data folder."""
    files = folder / f"{_dist_info(folder).stem}.data/{scheme}"
    if files.is_dir():
        shutil.copytree(files, folder, dirs_exist_ok=True)
        shutil.rmtree(files)


def remove_cell(folder: Path, filename: str) -> str:
    """Take the cell out of an unpacked wheel's version, and return the wheel's new file name."""
    metadata = _Metadata(folder)
    version = Version(metadata.get("Version"))
    return metadata.save(filename, with_local_version(version.public, _own_label(version)))


def set_requirements(folder: Path, requirements: Sequence[str]) -> None:
    """Replace all the requirements of an unpacked wheel."""
    metadata = _Metadata(folder)
    metadata.replace_all(requirements)
    metadata.write()


def set_tags(folder: Path, tags: str) -> None:
    """Replace an unpacked wheel's tags with those of a file name, such as `cp312-abi3-any`."""
    file = _dist_info(folder) / "WHEEL"
    lines = file.read_text(encoding="utf-8").splitlines()
    kept = [line for line in lines if line and not line.startswith("Tag:")]
    added = sorted(f"Tag: {tag}" for tag in parse_tag(tags))
    file.write_text("\n".join([*kept, *added, ""]), encoding="utf-8")


def without_cell(wheel: Path, scratch: Path, destination: Path) -> Path:
    """Write a copy of a wheel with no cell in its version, and return the copy's path.

    The requirements, including the pin on the framework, stay as they are.
    """
    unpack(wheel, scratch)
    copy = destination / remove_cell(scratch, wheel.name)
    pack(scratch, copy, _date_of(wheel))
    return copy


def renamed(wheel: Path, scratch: Path, copy: Path) -> None:
    """Write a copy of a wheel under another file name.

    The metadata gets the version of the new name, since installers refuse a mismatch.
    """
    unpack(wheel, scratch)
    _Metadata(scratch).save(wheel.name, WheelName.of(copy).version)
    pack(scratch, copy, _date_of(wheel))


def _date_of(wheel: Path) -> int:
    """Return the timestamp that `pack` gave to a wheel's members."""
    with zipfile.ZipFile(wheel) as archive:
        return calendar.timegm(archive.infolist()[0].date_time)


def with_local_version(version: str, local: str) -> str:
    """Return a version with `local` appended to the package's own local label."""
    parsed = Version(version)
    if not local:
        return str(parsed)
    return f"{parsed.public}+{'.'.join(filter(None, (_own_label(parsed), local)))}"


def _own_label(version: Version) -> str:
    """Return the package's own local label, such as a commit, without any part for a cell."""
    frameworks = "|".join(framework.short_name for framework in FRAMEWORKS.values())
    cell = rf"(?:cu|(?:cpu)?(?:{frameworks}))\d|cxx11abi|\bcpu$"
    return re.sub(rf"(?:{cell}).*", "", version.local or "").strip(".")


class _Metadata:
    """An unpacked wheel's METADATA, edited line by line so that other lines keep their bytes."""

    def __init__(self, folder: Path) -> None:
        self._info = _dist_info(folder)
        text = (self._info / "METADATA").read_bytes().decode().replace("\r\n", "\n")
        head, self._separator, self._body = text.partition("\n\n")
        self._lines = head.rstrip("\n").split("\n")

    def get(self, field: str) -> str:
        return self._lines[self._index(field)].partition(":")[2].strip()

    def pin(self, name: str, specifier: str) -> None:
        """Narrow the unconditional requirement on a package, or add one."""
        for index, requirement in self._requirements(name):
            if not requirement.marker:
                requirement.url = None
                requirement.specifier &= specifier
                self._lines[index] = f"Requires-Dist: {requirement}"
                return
        self._lines.append(f"Requires-Dist: {name}{specifier}")

    def replace(self, name: str, text: str) -> bool:
        """Replace or remove each requirement on a package. Return whether there was one."""
        found = list(self._requirements(name))
        for index, old in reversed(found):
            if text:
                new = Requirement(text)
                new.marker = new.marker or old.marker
                self._lines[index] = f"Requires-Dist: {new}"
            else:
                del self._lines[index]
        return bool(found)

    def replace_all(self, texts: Sequence[str]) -> None:
        """Replace every requirement."""
        self._lines = [line for line in self._lines if not line.startswith("Requires-Dist:")]
        self._lines += [f"Requires-Dist: {text}" for text in texts]

    def add(self, text: str) -> None:
        """Add a requirement, unless there is an unconditional one on the same package."""
        if all(old.marker for _, old in self._requirements(Requirement(text).name)):
            self._lines.append(f"Requires-Dist: {text}")

    def rename(self, name: str) -> None:
        """Change the project's name."""
        # An extra that names the package itself would install the old name beside the new.
        for index, requirement in self._requirements(self.get("Name")):
            requirement.name = name
            self._lines[index] = f"Requires-Dist: {requirement}"
        self._lines[self._index("Name")] = f"Name: {name}"

    def save(self, filename: str, version: str) -> str:
        """Write the metadata and rename the folders to match. Return the new file name."""
        info = self._info
        self._lines[self._index("Version")] = f"Version: {version}"
        self.write()
        tags = filename.split("-", 2)[2]
        stem = f"{name_in_files(self.get('Name'))}-{version}"
        for part in [info, *info.parent.glob(f"{info.stem}.data")]:
            part.rename(info.parent / f"{stem}{part.suffix}")
        return f"{stem}-{tags}"

    def write(self) -> None:
        text = "\n".join(self._lines) + (self._separator or "\n") + self._body
        (self._info / "METADATA").write_bytes(text.encode())

    def _index(self, field: str) -> int:
        return next(i for i, line in enumerate(self._lines) if line.startswith(f"{field}:"))

    def _requirements(self, name: str) -> Iterator[tuple[int, Requirement]]:
        for index, requirement in self.all_requirements():
            if canonicalize_name(requirement.name) == canonicalize_name(name):
                yield index, requirement

    def all_requirements(self) -> Iterator[tuple[int, Requirement]]:
        """Yield each valid requirement, with the number of its line."""
        for index, line in enumerate(self._lines):
            field, _, value = line.partition(":")
            if field == "Requires-Dist":
                with suppress(InvalidRequirement):
                    yield index, Requirement(value)


def pack(folder: Path, wheel: Path, epoch: int, *, compress: bool = True) -> None:
    """Zip a folder as a wheel, with a new RECORD and a fixed order, date and modes."""
    info = _dist_info(folder)
    record = info / "RECORD"
    files = [path for path in folder.rglob("*") if path.is_file() and path != record]
    files.sort(key=lambda path: (path.is_relative_to(info), path.as_posix()))
    rows = [
        (path.relative_to(folder).as_posix(), _hash(path), path.stat().st_size) for path in files
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*rows, (f"{info.name}/RECORD", "", "")])
    record.write_text(text.getvalue(), encoding="utf-8")
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in [*files, record]:
            status = path.stat()
            date = time.gmtime(max(epoch, _ZIP_EPOCH))[:6]
            member = zipfile.ZipInfo(path.relative_to(folder).as_posix(), date)
            member.external_attr = (0o100755 if status.st_mode & 0o100 else 0o100644) << 16
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            member.file_size = status.st_size
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)


def _dist_info(folder: Path) -> Path:
    found = list(folder.glob("*.dist-info/METADATA"))
    if len(found) != 1:
        raise WheelkilnError(
            f"the build gave a wheel with {len(found)} .dist-info folders, not one"
        )
    return found[0].parent


def _hash(path: Path) -> str:
    """Return a file's digest as RECORD spells it."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
