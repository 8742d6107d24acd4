"""Parses the file names of wheels and sdists, and reads their metadata."""

import re
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    canonicalize_name,
    canonicalize_version,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from wheelkiln.errors import WheelkilnError

_GLIBC = re.compile(r"^manylinux(?:_\d+_\d+|\d+)_")
# https://peps.python.org/pep-0600/#legacy-manylinux-tags
_LEGACY_GLIBC = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


class WheelName(NamedTuple):
    """The parts of a wheel's file name, as it spells them.

    See https://packaging.python.org/en/latest/specifications/binary-distribution-format/
    """

    project: str
    version: str
    python: str
    abi: str
    platform: str

    @classmethod
    def of(cls, wheel: Path | str) -> "WheelName":
        """Split a wheel's file name. Its build number, if it has one, is left out."""
        project, version, *_, python, abi, platform = Path(wheel).stem.split("-")
        return cls(project, version, python, abi, platform)

    @property
    def tags(self) -> str:
        """The last three parts, such as `cp312-abi3-linux_x86_64`."""
        return f"{self.python}-{self.abi}-{self.platform}"


def oldest_glibc(platforms: str) -> float:
    """Return the minor version of the oldest glibc that a wheel's platform tags allow."""
    minors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", platforms)]
    minors += [minor for name, minor in _LEGACY_GLIBC.items() if f"{name}_" in platforms]
    return 0 if platforms == "any" else min(minors, default=float("inf"))


class FileIdentity(NamedTuple):
    """What tells the files of a project apart.

    Names that differ only in spelling, or in their manylinux level, have the same identity.
    """

    project: str
    version: Version
    tags: frozenset[str]
    """Empty for the sdist."""


def identify(filename: str) -> FileIdentity | None:
    """Return the identity of a wheel or an sdist, or None for any other file name."""
    try:
        if not filename.endswith(".whl"):
            return FileIdentity(*parse_sdist_filename(filename), frozenset())
        project, version, _, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    loose = (f"{t.interpreter}-{t.abi}-{_GLIBC.sub('manylinux_', t.platform)}" for t in tags)
    return FileIdentity(project, version, frozenset(loose))


def identify_own(filename: str) -> FileIdentity:
    """Return the identity of a file that is to be stored or sent. Refuse an unsafe name."""
    identity = identify(filename) if re.fullmatch(r"\w[\w.+!-]*", filename, re.ASCII) else None
    if identity is None:
        raise WheelkilnError(f"{filename!r} is not the name of a wheel or an sdist. Rebuild it.")
    return identity


def read_metadata(path: Path) -> bytes:
    """Return a wheel's METADATA file, or an sdist's PKG-INFO."""
    try:
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                is_metadata = re.compile(r"[^/]+\.dist-info/METADATA").fullmatch
                return wheel.read(next(filter(is_metadata, wheel.namelist())))
        with tarfile.open(path) as sdist:
            member = next(m for m in sdist if re.fullmatch(r"[^/]+/PKG-INFO", m.name))
            file = sdist.extractfile(member)
            return file.read() if file else b""
    except (StopIteration, zipfile.BadZipFile, tarfile.TarError, EOFError):
        raise WheelkilnError(f"{path.name} is damaged, or has no metadata. Rebuild it.") from None


def read_requirements(wheel: Path) -> list[Requirement]:
    """Return a wheel's valid requirements, with those of its extras."""
    requirements = []
    for text in parse_email(read_metadata(wheel))[0].get("requires_dist", []):
        with suppress(InvalidRequirement):
            requirements.append(Requirement(text))
    return requirements


def is_of_an_extra(requirement: Requirement) -> bool:
    """Return whether a requirement is installed only when one of the package's extras is."""
    return "extra" in str(requirement.marker)


def name_in_files(project: str) -> str:
    """Return a project's name as the file names of its wheels and sdists must spell it."""
    return canonicalize_name(project).replace("-", "_")


def sdist_stem(metadata: RawMetadata) -> str:
    """Return the `name-version` that an sdist and its top folder must be named."""
    version = canonicalize_version(metadata.get("version", ""), strip_trailing_zero=False)
    return f"{name_in_files(metadata.get('name', ''))}-{version}"
