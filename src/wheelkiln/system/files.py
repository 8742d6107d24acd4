"""Reading text, and writing files atomically."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OUTPUT_FOLDER = ".wheelkiln"
"""Where reports, logs and release bundles go, below the project's root."""


def decode_text(data: bytes, errors: str = "replace") -> str:
    """Return a file's content as text. It may be UTF-8 or UTF-16, with or without a BOM."""
    return data.decode(json.detect_encoding(data), errors)


def read_text(path: Path) -> str:
    """Read a text file that a user or another tool wrote."""
    return decode_text(path.read_bytes())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and then rename it to `path`. Readers never see a partial file."""
    partial = path.with_name(f".incoming-{os.urandom(6).hex()}")
    try:
        yield partial
        partial.replace(path)
    except OSError as error:
        # A failed write names no file.
        error.filename = error.filename or str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    """Replace a file's content atomically."""
    with replacing(path) as partial:
        partial.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """Replace a file's content atomically, as UTF-8."""
    write_bytes(path, text.encode())


def write_json(path: Path, content: object) -> None:
    """Replace a file's content atomically, as indented JSON."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def copy_file(source: Path, path: Path) -> None:
    """Copy `source` over `path` atomically."""
    with replacing(path) as partial:
        shutil.copyfile(source, partial)
