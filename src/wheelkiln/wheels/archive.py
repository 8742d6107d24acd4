"""A wheel as a file: unpacking it, labelling it, and packing it to the same bytes every time."""

import base64
import csv
import hashlib
import io
import re
import shutil
import time
import zipfile
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..config.cells import Cell
from ..errors import WheelkilnError

_ZIP_EPOCH = 315532800
_CELL_LABEL = re.compile(r"(?:cu\d+|torch\d|cxx11abi).*")


def unpack(wheel: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                path = Path(archive.extract(member, folder))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)
    except zipfile.BadZipFile as error:
        raise WheelkilnError(f"the build gave a damaged wheel, {wheel.name}: {error}") from None


def label(folder: Path, filename: str, cell: Cell) -> tuple[str, str]:
    """Write the cell into the version and the requirements. Gives the file name and the version."""
    info = _dist_info(folder)
    head, separator, body = (
        (info / "METADATA").read_bytes().decode().replace("\r\n", "\n").partition("\n\n")
    )
    lines = head.rstrip("\n").split("\n")
    index = next(i for i, line in enumerate(lines) if line.startswith("Version:"))
    version = with_local_version(lines[index].partition(":")[2].strip(), cell.local_version)
    if not cell.local_version:
        return filename, version
    lines[index] = f"Version: {version}"
    if cell.torch:
        lines = _pin_torch(lines, f"=={cell.torch_minor}.*")
    (info / "METADATA").write_bytes(("\n".join(lines) + (separator or "\n") + body).encode())
    name, _, rest = filename.split("-", 2)
    for part in [info, *folder.glob(f"{info.stem}.data")]:
        part.rename(folder / f"{name}-{version}{part.suffix}")
    return f"{name}-{version}-{rest}", version


def with_local_version(version: str, local: str) -> str:
    parsed = Version(version)
    if not local:
        return str(parsed)
    # The package's own label, such as a commit, stays; its own guess at the cell gives way.
    own = _CELL_LABEL.sub("", parsed.local or "").strip(".")
    return f"{parsed.public}+{'.'.join(filter(None, (own, local)))}"


def _pin_torch(lines: list[str], pin: str) -> list[str]:
    for index, line in enumerate(lines):
        field, _, value = line.partition(":")
        try:
            requirement = Requirement(value) if field == "Requires-Dist" else None
        except InvalidRequirement:
            continue
        if (
            requirement
            and canonicalize_name(requirement.name) == "torch"
            and not requirement.marker
        ):
            requirement.url = None
            requirement.specifier &= pin
            return [*lines[:index], f"Requires-Dist: {requirement}", *lines[index + 1 :]]
    return [*lines, f"Requires-Dist: torch{pin}"]


def pack(folder: Path, wheel: Path, epoch: int) -> None:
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
            member.compress_type = zipfile.ZIP_DEFLATED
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
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
