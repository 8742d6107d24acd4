"""Digests of files and of plain data."""

import hashlib
import json
from pathlib import Path

# Image tags in users' registries hold these keys. Changing the prefix would orphan every image.
_PREFIX = "1"


def make_key(*parts: object) -> str:
    """Return a stable sha256 of values that JSON can encode."""
    return hashlib.sha256(json.dumps([_PREFIX, *parts]).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the sha256 of a file, in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
