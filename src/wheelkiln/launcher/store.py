"""The compile cache on disk.

Each entry is one checksummed file, `<first two characters of the key>/<key>`, that is replaced
atomically. A file's mtime is the time of its last use; the least recently used are evicted first.

Only the run's own process talks to the remote cache, so that builds need no credentials. A request
to it is an empty file, `KEY.get` or `KEY.put`, which that process removes when it is done. The
entry itself passes through the local store. Files reach into any container, and sockets don't.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Dict

# One cached result: named byte strings, such as "object" and "output".
Entry = Dict[str, bytes]

# Increase this whenever an entry's layout, or the way that any result is made, changes.
KEY_VERSION = "6"
_ABANDONED_SECONDS = 3600
_POLL_SECONDS = 0.005
# After waiting this long for a download, the launcher compiles the file itself.
_LONGEST_WAIT_SECONDS = 300
_ENTRY_OR_TEMPORARY_NAME = re.compile(r"[0-9a-f]{64}(?:$|\.\w+\.tmp$)")


def make_key(*parts: object) -> str:
    """Return a cache key: the SHA-256 of `KEY_VERSION` and the JSON form of `parts`."""
    return hashlib.sha256(json.dumps([KEY_VERSION, *parts]).encode()).hexdigest()


def digest(data: bytes) -> str:
    """Return the SHA-256 of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def _encode(key: str, entry: Entry) -> bytes:
    """Return an entry's stored form: a checksum, then its compressed header and fields."""
    header = json.dumps({name: len(data) for name, data in entry.items()}).encode()
    body = zlib.compress(b"".join([header, b"\n", *entry.values()]), 1)
    return _checksum(key, body) + body


def _decode(key: str, blob: bytes) -> Entry | None:
    """Return the entry in `blob`, or None if it is damaged or was stored under another key."""
    if not _is_sound(key, blob):
        return None
    header, _, data = zlib.decompress(blob[32:]).partition(b"\n")
    entry, offset = {}, 0
    for name, size in json.loads(header).items():
        entry[name] = data[offset : offset + size]
        offset += size
    return entry


def _is_sound(key: str, blob: bytes) -> bool:
    return blob[:32] == _checksum(key, blob[32:])


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


class Store:
    """A folder of cache entries, optionally backed by a remote cache.

    `get` and `put` ignore I/O errors: a broken cache makes a build slower, but never fails it.
    `remote_requests` is the folder for requests to the remote cache. It goes when the run ends.
    """

    def __init__(self, folder: str, remote_requests: str = "") -> None:
        self._folder = folder
        self._remote_requests = remote_requests

    def get(self, key: str, *, shared: bool = True) -> Entry | None:
        """Return the entry for `key` and mark it as used, or return None on a miss.

        If `shared`, a local miss is looked up in the remote cache, and a hit there is kept locally.
        """
        entry = self._read(key)
        if entry is None and shared and self._remote_requests:
            request = self._ask_remote(f"{key}.get")
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            while os.path.exists(request) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            entry = self._read(key)
        return entry

    def put(self, key: str, entry: Entry, *, shared: bool = True) -> None:
        """Store an entry locally and, if `shared`, have it uploaded without waiting for that."""
        self._write(key, _encode(key, entry))
        if shared and self._remote_requests:
            self._ask_remote(f"{key}.put")

    def _ask_remote(self, name: str) -> str:
        """Create a request, and return its path."""
        path = os.path.join(self._remote_requests, name)
        with suppress(OSError), open(path, "a"):
            pass
        return path

    def stored_form(self, key: str) -> bytes | None:
        """Return the file of a sound entry, as the remote cache keeps it."""
        with suppress(OSError), open(self._path(key), "rb") as file:
            blob = file.read()
            return blob if _is_sound(key, blob) else None
        return None

    def add_stored_form(self, key: str, blob: bytes) -> None:
        """Keep what the remote cache gave, unless it is damaged or is another key's."""
        if _is_sound(key, blob):
            self._write(key, blob)

    def _read(self, key: str) -> Entry | None:
        entry = None
        with suppress(OSError), open(self._path(key), "rb") as file:
            entry = _decode(key, file.read())
            os.utime(file.fileno())
        return entry

    def discard(self, key: str) -> None:
        """Remove the local entry for `key`, if any. The remote cache keeps its copy."""
        with suppress(OSError):
            os.unlink(self._path(key))

    def entry_paths(self, used_since: float = 0) -> Iterator[str]:
        """Yield the path of each complete entry whose mtime is at least `used_since`.

        Temporary files are skipped. Checksums are not verified.
        """
        for used, _, path in self._files():
            if used >= used_since and not path.endswith(".tmp"):
                yield path

    def copy_entries_to(self, folder: str, used_since: float = 0) -> None:
        """Copy the entries used since `used_since` that the store in `folder` lacks.

        The copies keep their mtimes. Raise OSError if one can't be written; a copy that is cut
        short fails its checksum, and so is only a cache miss.
        """
        target = Store(folder)
        for path in self.entry_paths(used_since):
            copy = target._path(os.path.basename(path))
            if not os.path.exists(copy):
                os.makedirs(os.path.dirname(copy), exist_ok=True)
                # Another run may prune the entry before it is copied.
                with suppress(FileNotFoundError):
                    shutil.copy2(path, copy)

    def prune(self, limit: int) -> int:
        """Shrink the store to at most `limit` bytes, and return the number of bytes freed.

        The least recently used entries go first. Temporary files over an hour old always go.
        """
        files = sorted(self._files())
        total = left = sum(size for _, size, _ in files)
        for used, size, path in files:
            abandoned = path.endswith(".tmp") and time.time() - used > _ABANDONED_SECONDS
            if left > limit or abandoned:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                left -= size
        return total - left

    def _files(self) -> Iterator[tuple[float, int, str]]:
        """Yield the time of last use, the size and the path of each entry and temporary file."""
        for folder, _, names in os.walk(self._folder):
            for name in filter(_ENTRY_OR_TEMPORARY_NAME.match, names):
                path = os.path.join(folder, name)
                # Another run may have pruned the file since the folder was listed.
                with suppress(FileNotFoundError):
                    status = os.stat(path)
                    yield status.st_mtime, status.st_size, path

    def _write(self, key: str, blob: bytes) -> None:
        """Write an entry's file atomically, or leave the store unchanged on an I/O error."""
        path = self._path(key)
        partial = f"{path}.{os.urandom(6).hex()}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(partial, "wb") as file:
                file.write(blob)
            os.replace(partial, path)
        except OSError:
            with suppress(OSError):
                os.unlink(partial)

    def _path(self, key: str) -> str:
        return os.path.join(self._folder, key[:2], key)
