"""Tells whether a wheel was made from its source as `patches` and `before-build` left that."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from wheelkiln.wheels.contents import installed_path


class SourceChanges:
    """The files in which a copy of a source differs, at this moment, from the original."""

    def __init__(self, original: Path, copy: Path) -> None:
        self._original = original
        self._copy = copy
        self._in_copy = _by_file_name(_files_below(copy))
        self._changed: dict[str, bytes | None] = {}
        """The new content of each changed file, or None if it was deleted."""
        for name in _files_below(original):
            if (content := _read(copy / name)) != _read(original / name):
                self._changed[name] = content

    def missing_from(self, wheel: Path) -> list[str]:
        """Return the changed files that a wheel holds as they were before the change."""
        with zipfile.ZipFile(wheel) as archive:
            members = _by_file_name(archive.namelist())
            return [
                name
                for name in self._changed
                if self._holds_original(archive, members[os.path.basename(name)], name)
            ]

    def _holds_original(self, archive: zipfile.ZipFile, members: list[str], name: str) -> bool:
        """Return whether one of the members, which all have its file name, is the old `name`.

        A backend may move a file, so its member is the one whose path ends most like its own.
        """
        original, current = _read(self._original / name), self._changed[name]
        depth = max((_shared_depth(name, member) for member in members), default=0)
        closest = {m: archive.read(m) for m in members if _shared_depth(name, m) == depth}
        if current in closest.values():
            return False

        old = [member for member, content in closest.items() if content == original]
        if not original and depth == 1:
            # Any two empty files are equal, and builds make their own.
            old = [member for member in old if "/" not in member]
        return not all(self._has_other_origin(member, name, original) for member in old)

    def _has_other_origin(self, member: str, name: str, content: bytes | None) -> bool:
        """Return whether another file of the copy explains a member as well as `name` does."""
        file_name = os.path.basename(name)
        if self._changed[name] is None:
            # A generated file is often deleted so that the build makes it again.
            others = _by_file_name(_files_below(self._copy))[file_name]
        else:
            others = [other for other in self._in_copy[file_name] if other != name]
        return any(
            _shared_depth(other, member) >= _shared_depth(name, member)
            and _read(self._copy / other) == content
            for other in others
        )


def _files_below(root: Path) -> list[str]:
    """Return the paths of a folder's files, without git's own and without links."""
    found = []
    for parent, folders, names in os.walk(root):
        folders[:] = [folder for folder in folders if folder != ".git"]
        paths = (os.path.join(parent, name) for name in names)
        found += [os.path.relpath(path, root) for path in paths if not os.path.islink(path)]
    return sorted(found)


def _by_file_name(paths: Iterable[str]) -> defaultdict[str, list[str]]:
    grouped = defaultdict(list)
    for path in paths:
        grouped[os.path.basename(path)].append(path)
    return grouped


def _read(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def _shared_depth(name: str, member: str) -> int:
    """Return how many parts a source's path and a wheel's member have in common at their ends."""
    depth = 0
    for own, other in zip(Path(name).parts[::-1], installed_path(member).parts[::-1], strict=False):
        if own != other:
            break
        depth += 1
    return depth
