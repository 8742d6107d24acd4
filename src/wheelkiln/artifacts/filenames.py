"""What the name of a wheel or an sdist says, and what its metadata says."""

import re
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from wheelkiln.errors import WheelkilnError

_GLIBC = re.compile(r"^manylinux(?:_\d+_\d+|\d+)_")


class FileIdentity(NamedTuple):
    """A release has one file for each. Spelling and the level of manylinux make no new one."""

    project: str
    version: Version
    tags: frozenset[str]
    """Empty for the sdist."""


def identify(filename: str) -> FileIdentity | None:
    try:
        if not filename.endswith(".whl"):
            return FileIdentity(*parse_sdist_filename(filename), frozenset())
        project, version, _, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    loose = (f"{t.interpreter}-{t.abi}-{_GLIBC.sub('manylinux_', t.platform)}" for t in tags)
    return FileIdentity(project, version, frozenset(loose))


def identify_own(filename: str) -> FileIdentity:
    """For a file that we are about to store or send."""
    identity = identify(filename) if re.fullmatch(r"\w[\w.+!-]*", filename, re.ASCII) else None
    if identity is None:
        raise WheelkilnError(f"{filename!r} is not the name of a wheel or an sdist. Rebuild it.")
    return identity


def read_metadata(path: Path) -> bytes:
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
