"""Reads a project's files, either from the working tree or as they were at a commit."""

import os
import re
from pathlib import Path

from .git import git, ignored


class Snapshot:
    """The files of the working tree, or of one commit. Paths are absolute."""

    def __init__(self, root: Path, commit: str | None = None) -> None:
        self.root = root.resolve()
        self._commit = commit
        self._blobs: dict[Path, bytes | None] = {}
        self._is_ignored: dict[Path, bool] = {}
        self.files_read: list[Path] = []
        """The files that `read` has returned, in the order of their first use."""

    def read(self, path: Path) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        path = Path(os.path.normpath(path))
        if not self.is_file(path):
            return None
        if path not in self.files_read:
            self.files_read.append(path)
        return self._blob(path) if self._commit else path.read_bytes()

    def is_file(self, path: Path) -> bool:
        """Return whether `path` is a file, or a link to one."""
        return self._blob(path) is not None if self._commit else os.path.isfile(path)

    def is_source(self, path: Path) -> bool:
        """Return whether `path` is a file that a build gets, and not one that git ignores.

        An ignored `version.py` is usually left from an earlier build, and out of date.
        """
        if self._commit or not self.is_file(path):
            return self.is_file(path)
        if path not in self._is_ignored:
            # If pyproject.toml is ignored too, the project lies in someone else's repository.
            name = self.name(path)
            self._is_ignored[path] = ignored(self.root, [name, "pyproject.toml"]) == {name}
        return not self._is_ignored[path]

    def name(self, path: Path) -> str:
        """Return a path as messages show it: relative to the project's root."""
        return os.path.relpath(path, self.root)

    def _blob(self, path: Path) -> bytes | None:
        """Return the content of the file at `path` in the commit, or None if there is none."""
        if path not in self._blobs:
            request = f"{self._commit}:./{self.name(path)}\n"
            answer = git(self.root, "cat-file", "--batch", "--follow-symlinks", text=request)
            header, _, content = (answer or "").partition("\n")
            is_file = re.fullmatch(r"[0-9a-f]+ blob \d+", header)
            self._blobs[path] = os.fsencode(content.removesuffix("\n")) if is_file else None
        return self._blobs[path]
