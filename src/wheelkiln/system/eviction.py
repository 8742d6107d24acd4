"""Measures the cache's entries, and chooses those that must go for the rest to fit a limit."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

_HOUR = 3600


@dataclass(eq=False)
class Entry:
    """A file or folder of the cache that is evicted whole."""

    section: str
    path: Path
    used: float
    """The time of its last use."""
    files: dict[int, int]
    """The size of each file, by its inode, so that hard links count once."""


def measure(section: str, path: Path, marker: Path | None = None) -> Entry:
    """Return a folder's entry. Its last use is the marker's time, or its newest folder's."""
    entry = Entry(section, path, 0, {})
    for folder, _, names in os.walk(path):
        # Another run may be removing files.
        with suppress(OSError):
            entry.used = max(entry.used, os.stat(marker or folder).st_mtime)
            for name in names:
                status = os.lstat(os.path.join(folder, name))
                entry.files[status.st_ino] = status.st_size
    return entry


def total_size(entries: Sequence[Entry]) -> int:
    """Return the bytes that the entries take together."""
    files: dict[int, int] = {}
    for entry in entries:
        files |= entry.files
    return sum(files.values())


def entries_to_keep(entries: Sequence[Entry], limit: int, used_since: float) -> list[Entry]:
    """Return all entries that were used since a time, and the latest others that fit the limit.

    Of entries that were used at the same time, the first in `entries` is kept longest.
    """
    kept = []
    seen: set[int] = set()
    total = 0
    for entry in sorted(entries, key=lambda entry: -entry.used):
        total += sum(size for inode, size in entry.files.items() if inode not in seen)
        seen.update(entry.files)
        if (total > limit or not limit) and entry.used < used_since:
            break
        kept.append(entry)
    return kept


class Survey(msgspec.Struct):
    """What a run found when it last measured the cache."""

    time: float = 0
    seconds: float = 0
    """How long measuring took."""
    limit: int = 0
    packages: int = 0
    """The bytes in uv's and pip's caches."""
    largest_download: int = 0
    """The most that `packages` has grown from one survey to the next."""

    @classmethod
    def load(cls, file: Path) -> "Survey":
        """Read a survey. After one that is missing or damaged, the next is due at once."""
        try:
            return msgspec.json.decode(file.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls()

    def is_due_again(self, limit: int, run_seconds: float) -> bool:
        """Return whether a run should measure the cache, which visits every file.

        That may add a twentieth to the run's time, or once an hour as much as the run took.
        """
        factor = 1 if time.time() - self.time > _HOUR else 20
        return limit < self.limit or run_seconds > factor * self.seconds
