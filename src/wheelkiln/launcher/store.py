"""The compile cache: one checksummed file an entry, replaced atomically, evicted by age of use."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
import zlib
from contextlib import suppress
from typing import Dict

from .backends.http import HttpBackend

Entry = Dict[str, bytes]

# Raise it whenever an entry's layout, or the way that any result is made, changes.
KEY_VERSION = "1"
_ABANDONED_SECONDS = 3600
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(?:$|\.\w+\.tmp$)")


def make_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([KEY_VERSION, *parts]).encode()).hexdigest()


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def encode(key: str, entry: Entry) -> bytes:
    header = json.dumps({name: len(data) for name, data in entry.items()}).encode()
    body = zlib.compress(b"".join([header, b"\n", *entry.values()]), 1)
    return _checksum(key, body) + body


def decode(key: str, blob: bytes) -> Entry | None:
    """The entry, or None if it is damaged or was stored under another key."""
    if blob[:32] != _checksum(key, blob[32:]):
        return None
    header, _, data = zlib.decompress(blob[32:]).partition(b"\n")
    entry, offset = {}, 0
    for name, size in json.loads(header).items():
        entry[name] = data[offset : offset + size]
        offset += size
    return entry


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).digest()


class Store:
    """A cache that can't be read or written makes a build slower, and never makes it fail."""

    def __init__(self, folder: str, remote: HttpBackend | None = None) -> None:
        self._folder = folder
        self._remote = remote

    def get(self, key: str, *, shared: bool = True) -> Entry | None:
        entry = None
        with suppress(OSError), open(self._path(key), "rb") as file:
            entry = decode(key, file.read())
            os.utime(file.fileno())
        if entry is None and shared and self._remote:
            blob = self._remote.get(key)
            entry = decode(key, blob)
            if entry is not None:
                self._write(key, blob)
        return entry

    def put(self, key: str, entry: Entry, *, shared: bool = True) -> None:
        blob = encode(key, entry)
        self._write(key, blob)
        if shared and self._remote:
            self._remote.put(key, blob)

    def discard(self, key: str) -> None:
        with suppress(OSError):
            os.unlink(self._path(key))

    def prune(self, limit: int) -> int:
        """Remove the entries used longest ago until `limit` bytes are left. Gives bytes freed."""
        files = []
        for folder, _, names in os.walk(self._folder):
            for name in filter(_ENTRY_NAME.match, names):
                with suppress(FileNotFoundError):
                    path = os.path.join(folder, name)
                    status = os.stat(path)
                    files.append((status.st_mtime, status.st_size, path))
        total = left = sum(size for _, size, _ in files)
        for used, size, path in sorted(files):
            abandoned = path.endswith(".tmp") and time.time() - used > _ABANDONED_SECONDS
            if left > limit or abandoned:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                left -= size
        return total - left

    def _write(self, key: str, blob: bytes) -> None:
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
