"""Lists, hashes and copies a source folder's files. The folder itself is never written to."""

import codecs
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from wheelkiln.config.limits import check_folder_depth
from wheelkiln.config.project import without_our_table
from wheelkiln.system import process

from .git import git_paths

# Left by earlier builds. A stale extension module would be packaged in place of the new one.
_LEFTOVER = re.compile(
    r"(?:^|/)(?:\.git|\.nox|\.tox|\.wheelkiln|__pycache__|\.\w+_cache|[^/]+\.egg-info)(?:/|$)"
    r"|^(?:wheelhouse(?:/|$)|dist/[^/]+\.(?:whl|tar\.gz)$|build/(?:lib|temp|bdist)\b)"
    r"|\.(?:cpython-[^/]+|abi3)\.so$"
)


def is_package(folder: Path) -> bool:
    """Return whether pip could build the folder."""
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def list_files(
    root: Path, cache: Path, warn: Callable[[str], None], top: Path | None = None
) -> list[str]:
    """Return the files that git tracks, in submodules too, and those that it doesn't ignore.

    Outside git, return every file but the leftovers of earlier builds. A link is listed as one
    file if it stays within `top`, which is `root` unless more is copied with it.
    """
    return sorted(set(_list(root, "", cache, warn, top or root)))


def _list(
    root: Path, below: str, cache: Path, warn: Callable[[str], None], top: Path
) -> Iterator[str]:
    """Yield the files below one folder, as git lists them."""
    folder = root / below
    tracked = git_paths(folder, "ls-files", "--cached")
    if not tracked:
        yield from _walk(root, below, cache, top)
        return
    listing = git_paths(folder, "ls-files", "--others", "--exclude-standard") or []
    environments = tuple(p.removesuffix("pyvenv.cfg") for p in listing if p.endswith("/pyvenv.cfg"))
    own_cache = os.path.relpath(cache, folder) + "/"
    untracked = [
        path
        for path in listing
        if not _LEFTOVER.search(below + path) and not path.startswith((own_cache, *environments))
    ]
    for name in (below + path.rstrip("/") for path in tracked + untracked):
        check_folder_depth(name)
        path = root / name
        if _is_folder_to_enter(top, path):
            if not any(path.iterdir()):
                warn(
                    f"the submodule {name} is empty: run `git submodule update --init --recursive`"
                )
            else:
                yield from _list(root, name + "/", cache, warn, top)
        elif os.path.lexists(path) and not name.startswith(("wheelhouse/", ".wheelkiln/")):
            yield name


def _walk(root: Path, below: str, cache: Path, top: Path) -> Iterator[str]:
    """Yield the files below a folder that git doesn't know."""
    check_folder_depth(below)
    for path in (root / below).iterdir():
        name = below + path.name
        if _LEFTOVER.search(name):
            continue
        if not _is_folder_to_enter(top, path):
            if path.is_file() or path.is_symlink():
                yield name
        elif path != cache and not (path / "pyvenv.cfg").exists():
            yield from _walk(root, name + "/", cache, top)


def _is_folder_to_enter(root: Path, path: Path) -> bool:
    """Return whether to list a path's content: it is a folder, and no link to keep or loop."""
    if not path.is_dir() or _stays_a_link(root, path):
        return False
    return not (path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve()))


def _stays_a_link(root: Path, path: Path) -> bool:
    """Return whether a path is a link that is copied as a link.

    A link that leaves the source would dangle in the copy, so its target is copied instead.
    """
    if not path.is_symlink():
        return False
    target = os.readlink(path)
    lands = Path(os.path.normpath(path.parent / target))
    return not path.exists() or (not os.path.isabs(target) and lands.is_relative_to(root))


def hash_files(root: Path, files: Sequence[str]) -> str:
    """Return a digest of the files' names, contents and executable bits."""
    digest = hashlib.sha256()
    for name in files:
        path = root / name
        if _stays_a_link(root, path) or path.is_dir():
            content = b"link " + os.fsencode(os.readlink(path))
        elif path.name == "pyproject.toml":
            content = without_our_table(path.read_bytes())
        else:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
            if _is_executable(path):
                content += b"x"
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
    return digest.hexdigest()


def copy_files(root: Path, files: Sequence[str], destination: Path) -> None:
    """Copy the files, with the same permissions on every machine."""
    for name in files:
        process.check_cancelled()
        source, copy = root / name, destination / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if _stays_a_link(root, source) or source.is_dir():
            copy.symlink_to(os.readlink(source))
            continue
        shutil.copyfile(source, copy)
        copy.chmod(0o755 if _is_executable(source) else 0o644)
        if copy.name == "pyproject.toml":
            # Build backends refuse a byte order mark.
            copy.write_bytes(copy.read_bytes().removeprefix(codecs.BOM_UTF8))


def inline_links(folder: Path) -> None:
    """Replace each link that leads out of a folder with a copy of what it leads to."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if _stays_a_link(folder, path) or not path.is_symlink():
                continue
            target = path.resolve()
            if target.is_file():
                path.unlink()
                shutil.copy2(target, path)
            elif _is_folder_to_enter(folder, path):
                path.unlink()
                names = list_files(target, target / ".git", lambda _: None)
                copy_files(target, names, path)


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)
