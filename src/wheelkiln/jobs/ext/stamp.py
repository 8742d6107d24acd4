"""Records which files the last editable install read and wrote."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.files import OUTPUT_FOLDER, write_json
from wheelkiln.system.hashing import file_digest

_LIBRARY = re.compile(r"\.(?:so(?:\.\d+)*|dylib)$")
_COMPILED = re.compile(r"\.(?:so(?:\.\d+)*|dylib|o|a|cubin|fatbin)$")


class _Content(msgspec.Struct):
    key: str = ""
    """Empty unless the build passed."""
    read: dict[str, str | None] = {}
    written: dict[str, str | None] = {}
    toolchains: list[str] = []
    """The cache's folders that the binaries load libraries from."""
    packages: str = ""


class InstallStamp:
    """The record in `.wheelkiln/ext.json`. There is one, as a checkout has one set of binaries."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._path = root / OUTPUT_FOLDER / "ext.json"
        try:
            self._content = msgspec.convert(json.loads(self._path.read_bytes()), _Content)
        except (OSError, ValueError):
            self._content = _Content()

    @property
    def key(self) -> str:
        """The key of the last build's inputs, or empty unless that build passed."""
        return self._content.key

    @property
    def packages(self) -> str:
        """A digest of the requirements and the packages that the last build ended with."""
        return self._content.packages

    @property
    def written(self) -> set[str]:
        """The binaries and objects that the last build wrote, relative to the root."""
        return set(self._content.written)

    def files_are_unchanged(self) -> bool:
        """Return whether all that the last build read or wrote still has the same content."""
        files = self._content.read | self._content.written
        return self._digests(files) == files and all(map(os.path.isdir, self._content.toolchains))

    @contextmanager
    def rebuilding(self, source: Path, cache: Path) -> Iterator[None]:
        """Set the last build's output aside, and record what the body writes.

        With the old binaries and objects gone, no build tool can take them for up to date. If the
        body fails, the old libraries come back, so that the package still works.
        """
        old = [
            name
            for name, digest in self._content.written.items()
            # A file that has changed since is kept: another branch may track a file of that name.
            if _COMPILED.search(name) and digest and _digest(self._root / name) == digest
        ]
        self._save(_Content())
        with tempfile.TemporaryDirectory(prefix="ext-", dir=self._path.parent) as aside:
            for number, name in enumerate(old):
                shutil.move(self._root / name, Path(aside, str(number)))
            before = _compiled_files(source, cache)
            try:
                yield
            except BaseException:
                for number, name in enumerate(old):
                    if _LIBRARY.search(name):
                        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                        shutil.move(Path(aside, str(number)), self._root / name)
                raise
            finally:
                new = [path for path, _ in _compiled_files(source, cache) - before]
                written = self._digests(os.path.relpath(path, self._root) for path in new)
                self._save(_Content(written=written))

    def passed(self, key: str, read: Iterable[str], packages: str) -> None:
        """Record that the build passed, with its key and the files that it read."""
        written = self._content.written
        libraries = [self._root / name for name in written if _LIBRARY.search(name)]
        # The install is used between runs too, when nothing could fetch an evicted toolkit again.
        toolchains = Cache().keep_toolchains_of(libraries)
        folders = list(map(str, toolchains))
        self._save(_Content(key, self._digests(read), written, folders, packages))

    def _digests(self, names: Iterable[str]) -> dict[str, str | None]:
        return {name: _digest(self._root / name) for name in sorted(names)}

    def _save(self, content: _Content) -> None:
        self._content = content
        write_json(self._path, msgspec.to_builtins(content))


def _digest(path: Path) -> str | None:
    with suppress(OSError):
        return file_digest(path)
    return None


def _compiled_files(source: Path, cache: Path) -> set[tuple[str, tuple[int, int]]]:
    """Return each binary and object below `source`, with its inode and modification time."""
    found = set()
    for folder, children, names in os.walk(source):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in children
        if is_environment or folder == str(cache) or folder.endswith("/.git"):
            children.clear()
        for name in filter(_COMPILED.search, names):
            with suppress(OSError):
                status = os.lstat(os.path.join(folder, name))
                found.add((os.path.join(folder, name), (status.st_ino, status.st_mtime_ns)))
    return found
