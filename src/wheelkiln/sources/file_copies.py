"""Hashes and copies files that are on the disk. A link is never followed."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.config.project import without_our_table
from wheelkiln.system import process


def is_package(folder: Path) -> bool:
    """Return whether pip could build the folder."""
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def hash_files(root: Path, files: Sequence[str]) -> str:
    """Return a digest of the files' names, contents and executable bits."""
    digest = hashlib.sha256()
    for name in files:
        path = root / name
        if path.is_symlink():
            content = b"link " + os.fsencode(os.readlink(path))
        elif path.name == "pyproject.toml":
            content = without_our_table(path.read_bytes())
        else:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            if is_executable(path):
                content += b"x"
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
    return digest.hexdigest()


def copy_files(root: Path, files: Sequence[str], destination: Path) -> None:
    """Copy the files with their times, and with the same permissions on every machine."""
    for name in files:
        process.check_cancelled()
        source, copy = root / name, destination / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, copy, follow_symlinks=False)
        if not copy.is_symlink():
            copy.chmod(0o755 if is_executable(source) else 0o644)


def inline_links(folder: Path) -> None:
    """Replace each link that leads out of a folder with a copy of what it leads to.

    This is for a folder in a copy of the source, where no link leads out of the copy.
    """
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not (path.is_symlink() and path.exists()):
                continue
            target = path.resolve()
            if target.is_relative_to(folder) or folder.is_relative_to(target):
                continue
            path.unlink()
            if target.is_file():
                shutil.copy2(target, path)
            else:
                shutil.copytree(target, path, ignore=_not_to_follow)


def _not_to_follow(folder: str, names: list[str]) -> list[str]:
    """Return git's folder, and the links that dangle or lead to a folder above themselves."""
    real = Path(folder).resolve()
    return [
        name
        for name in names
        if name == ".git"
        or not (real / name).exists()
        or real.is_relative_to((real / name).resolve())
    ]


def is_executable(path: Path) -> bool:
    """Return whether git would record a file as executable."""
    return bool(path.stat().st_mode & 0o100)
