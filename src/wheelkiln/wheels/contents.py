"""Looks into a packed wheel or sdist."""

import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

# The git LFS specification keeps a pointer below this size, and fixes the order of its lines.
_LARGEST_LFS_POINTER = 1024
_LFS_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)


def member_names(path: Path) -> list[str]:
    """Return the paths in a wheel or an sdist."""
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            return wheel.namelist()
    with tarfile.open(path) as sdist:
        return sdist.getnames()


def installed_path(member: str) -> PurePosixPath:
    """Return where a wheel's member is installed, from the folder of its kind of file."""
    return PurePosixPath(re.sub(r"^[^/]+\.data/[^/]+/", "", member))


def missing_from_sdist(path: Path, files: Iterable[str]) -> list[str]:
    """Return those of a package's files that its sdist lacks."""
    with tarfile.open(path) as sdist:
        members = {member.name.partition("/")[2]: member for member in sdist}
    links = {PurePosixPath(name) for name, member in members.items() if member.issym()}
    # A file from outside the package's folder can only be in the sdist under another path.
    file_names = {PurePosixPath(name).name for name in members}
    return sorted(
        str(path)
        for path in map(PurePosixPath, set(files))
        if str(path) not in members and links.isdisjoint(path.parents)
        if path.parts[0] != ".." or path.name not in file_names
    )


def lfs_pointers(path: Path) -> list[str]:
    """Return the files in a wheel or an sdist that are git LFS pointers in place of content."""
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            return [
                member.filename
                for member in wheel.infolist()
                if member.file_size < _LARGEST_LFS_POINTER
                and _LFS_POINTER.fullmatch(wheel.read(member))
            ]
    with tarfile.open(path) as sdist:
        return [
            member.name.partition("/")[2]
            for member in sdist
            if member.isreg()
            and member.size < _LARGEST_LFS_POINTER
            and (file := sdist.extractfile(member))
            and _LFS_POINTER.fullmatch(file.read())
        ]


def debug_information_size(path: Path) -> int:
    """Return about how many of a wheel's compressed bytes are its binaries' debug sections."""
    from .binaries import ELF_MAGIC, compressed_debug_size

    total = 0
    with zipfile.ZipFile(path) as wheel:
        for member in wheel.infolist():
            with wheel.open(member) as packed:
                if packed.read(4) != ELF_MAGIC:
                    continue
                packed.seek(0)
                # Reading ELF takes many seeks, which are slow in a compressed file.
                with tempfile.TemporaryFile() as binary:
                    shutil.copyfileobj(packed, binary)
                    total += compressed_debug_size(binary)
    return total
