"""Tells from timestamps whether a compile's inputs may have changed while it ran."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress

from .paths import PathMap


def any_changed(paths: PathMap, files: Iterable[str], since_ns: int) -> bool:
    """Return whether any of these files or folders, or a link to one, changed since a time."""
    return any(_has_changed(paths.real(file), since_ns) for file in files)


def any_folder_changed(paths: PathMap, folders: set[str], since_ns: int) -> bool:
    """Return whether any of these folders gained or lost an entry, or was replaced or removed."""
    if any_changed(paths, folders, since_ns):
        return True
    # Other cells write into the folders further up all the time. That matters only if a folder on
    # the way down was replaced or removed, which changes both it and its parent.
    seen: set[str] = set()
    pending = set(map(paths.real, folders))
    while pending:
        for folder in pending:
            is_suspect = not os.path.isdir(folder) or _has_changed(folder, since_ns)
            if is_suspect and _has_changed(os.path.dirname(folder), since_ns):
                return True
        seen |= pending
        pending = set(map(os.path.dirname, pending)) - seen
    return False


def _has_changed(path: str, since_ns: int) -> bool:
    with suppress(OSError):
        return max(os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns) >= since_ns
    return False
