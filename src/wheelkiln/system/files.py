"""Reading text, and writing files atomically."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wheelkiln.errors import ConfigError

OUTPUT_FOLDER = ".wheelkiln"
"""Where reports, logs and release bundles go, below the project's root."""


def decode_text(data: bytes, name: str | Path = "a text file") -> str:
    """Return a UTF-8 file's text, without its BOM. `name` is what an error calls the file."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file that a user or another tool wrote."""
    return decode_text(path.read_bytes(), path)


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
