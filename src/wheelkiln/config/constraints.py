"""Reads the two keys that limit a wheel's build requirements: a file, and a date."""

import codecs
import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

from wheelkiln.errors import ConfigError

from .schema import Wheel

# https://pip.pypa.io/en/stable/reference/requirements-file-format/
_OPTION = re.compile(r"\s*(?!--hash\b)(-[\w-]+)")


def read_constraints(root: Path, wheel: Wheel, where: str) -> str:
    """Return the text of a wheel's `build-constraints`, which is empty without that key."""
    path = wheel.build_constraints
    if not path:
        return ""
    try:
        text = constraints_text((root / path).read_bytes())
    except OSError as error:
        raise ConfigError(
            f"{where}.build-constraints: {path!r} can't be read: {error.strerror}. "
            f"Name the file by its path from {root}."
        ) from None

    # A file that an option includes would be no input of the wheel.
    for number, line in enumerate(text.splitlines(), 1):
        if option := _OPTION.match(line):
            raise ConfigError(
                f"{path}, line {number}: build-constraints can't hold the option {option[1]}. "
                "Write only requirements there, such as setuptools==80.9.0."
            )
    return text


def constraints_text(content: bytes) -> str:
    """Return a constraints file's text, the same however an editor or a checkout has saved it."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only a comment has other characters than ASCII.
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return "".join(f"{line}\n" for line in text.splitlines())


def upload_limit(wheel: Wheel, where: str) -> str:
    """Return a wheel's `exclude-newer` as a time in UTC, which is empty without that key.

    uv would read a bare date in each machine's own time zone:
    https://docs.astral.sh/uv/concepts/resolution/#reproducible-resolutions
    """
    text = wheel.exclude_newer
    if not text:
        return ""
    with suppress(ValueError, OverflowError):
        if len(text) == len("2026-03-01"):
            limit = datetime.combine(date.fromisoformat(text) + timedelta(days=1), time(), UTC)
        else:
            limit = datetime.fromisoformat(text)
        if limit.tzinfo:
            return limit.astimezone(UTC).isoformat()
    raise ConfigError(
        f'{where}.exclude-newer can\'t be {text!r}. Write a date, as in "2026-03-01", or a time '
        'with its zone, as in "2026-03-01T12:00:00Z".'
    )
