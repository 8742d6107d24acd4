"""Reads a project's files, either from the working tree or as they were at a commit."""

import os
from pathlib import Path

from .git import git


class Snapshot:
    """The files of the working tree, or of one commit. Paths are absolute."""

    def __init__(self, root: Path, commit: str | None = None) -> None:
        self.root = root.resolve()
        self._commit = commit
        self._objects: dict[Path, tuple[str, bytes]] = {}
        self.files_read: list[Path] = []
        """The files that `read` has returned, in the order of their first use."""

    def read(self, path: Path) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        path = Path(os.path.normpath(path))
        if not self.is_file(path):
            return None
        if path not in self.files_read:
            self.files_read.append(path)
        return self._object(path)[1] if self._commit else path.read_bytes()

    def is_file(self, path: Path) -> bool:
        """Return whether `path` is a file, or a link to one."""
        return self._object(path)[0] == "blob" if self._commit else os.path.isfile(path)

    def is_folder(self, path: Path) -> bool:
        """Return whether `path` is a folder, or a link to one."""
        return self._object(path)[0] == "tree" if self._commit else os.path.isdir(path)

    def name(self, path: Path) -> str:
        """Return a path as messages show it: relative to the project's root."""
        return os.path.relpath(path, self.root)

    def _object(self, path: Path) -> tuple[str, bytes]:
        """Return the type and content of the git object at `path`. The type is empty if none."""
        if path not in self._objects:
            request = f"{self._commit}:./{self.name(path)}\n"
            answer = git(self.root, "cat-file", "--batch", "--follow-symlinks", text=request)
            header, _, content = (answer or "").partition("\n")
            match header.split(" "):
                case [_, "blob" | "tree" as kind, size] if size.isdigit():
                    self._objects[path] = kind, os.fsencode(content)[: int(size)]
                case _:
                    self._objects[path] = "", b""
        return self._objects[path]
