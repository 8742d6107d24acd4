"""Parses the file names of wheels and sdists, and reads their metadata."""

import re
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from packaging.metadata import RawMetadata
from packaging.utils import (
    canonicalize_name,
    canonicalize_version,
    parse_sdist_filename,
    parse_wheel_filename,
)
from packaging.version import Version

from wheelkiln.errors import WheelkilnError

_GLIBC = re.compile(r"^manylinux(?:_\d+_\d+|\d+)_")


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


def name_in_files(project: str) -> str:
    """Return a project's name as the file names of its wheels and sdists must spell it."""
    return canonicalize_name(project).replace("-", "_")


def sdist_stem(metadata: RawMetadata) -> str:
    """Return the `name-version` that an sdist and its top folder must be named."""
    version = canonicalize_version(metadata.get("version", ""), strip_trailing_zero=False)
    return f"{name_in_files(metadata.get('name', ''))}-{version}"
