"""The interface between the compile cache and a remote store."""

from __future__ import annotations

from typing import Protocol


class Backend(Protocol):
    """A remote store of encoded cache entries.

    A remote failure must never fail a build, so a backend warns and does not raise. It need not
    check what it downloads: `Store` verifies each entry's checksum.
    """

    def get(self, key: str) -> bytes | None:
        """Return the bytes stored under `key`, or None if they are missing or can't be fetched."""

    def put(self, key: str, blob: bytes) -> None:
        """Store `blob` under `key`, or do nothing if the remote is read-only or unreachable."""
