"""Tells which parts of a package's surroundings a build has read, from their access times."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from wheelkiln.runtime.base import Runtime

from .source_tree import EVERYTHING, is_git_state

# Linux updates an access time at least when it is older than the modification time.
_UNREAD_NS = 946684800 * 10**9
# Every git command reads the first. Scripts that don't run git read one of these too.
_GIT_FILES = ("HEAD", "index", "packed-refs")


def mark_unread(copy: Path, parts: Iterable[str]) -> None:
    """Set back the access time of each part in a new copy."""
    for part in parts:
        for path in _paths_of(copy, part):
            with suppress(FileNotFoundError):
                _mark(path)


def parts_read(
    runtime: Runtime, copy: Path, parts: Sequence[str], compiled: Iterable[str]
) -> list[str]:
    """Return the parts that were read since `mark_unread`, or `EVERYTHING` if that can't be told.

    `compiled` are the files that compilers report. They include an empty header without reading it.
    """
    if parts and not _keeps_access_times(runtime):
        return [EVERYTHING]
    reported = {os.path.relpath(os.path.realpath(path), copy) for path in compiled}
    read = [part for part in parts if part in reported or _was_read(copy, part)]
    # git lists every folder, and its state says what is in them.
    listed_by_git = tuple(part.removesuffix(".git") for part in read if is_git_state(part))
    return [part for part in read if not (part.endswith("/") and part.startswith(listed_by_git))]


def _was_read(copy: Path, part: str) -> bool:
    times = []
    for path in _paths_of(copy, part):
        with suppress(FileNotFoundError, NotADirectoryError):
            times.append(os.lstat(path).st_atime_ns)
    # What is gone may have been moved into the wheel.
    return set(times) != {_UNREAD_NS}


def _keeps_access_times(runtime: Runtime) -> bool:
    """Return whether reading a file and a folder in this runtime shows in their access times."""
    folder = runtime.work / "access-times"
    folder.mkdir(exist_ok=True)
    (folder / "file").write_bytes(b"read\n")
    paths = [folder, folder / "file"]
    for path in paths:
        _mark(path)
    runtime.run(["sh", "-c", "cat ./*"], "", cwd=folder, check=False)
    return all(os.lstat(path).st_atime_ns != _UNREAD_NS for path in paths)


def _paths_of(copy: Path, part: str) -> list[Path]:
    return [copy / part / name for name in _GIT_FILES] if is_git_state(part) else [copy / part]


def _mark(path: Path) -> None:
    os.utime(path, ns=(_UNREAD_NS, os.lstat(path).st_mtime_ns), follow_symlinks=False)
