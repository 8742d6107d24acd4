"""Prints messages so that they stay text: with no secret, control character or CI command."""

import io
import json
import re
import sys
from typing import TextIO

from .log import redact
from .units import printable

# CI runners obey a line that starts with `::`, and `##[` or `##vso[` anywhere in a line.
_COMMAND_START = re.compile(r"^ *(?=::)|##(?:vso)?(?=\[)", re.MULTILINE)


def safe_text(message: str) -> str:
    """Return a message as it may be printed. A backslash breaks up what a CI runner would obey."""
    return _COMMAND_START.sub(r"\g<0>\\", printable(redact(message).expandtabs(4)))


def print_text(message: str, file: TextIO | None = None) -> None:
    """Print a message that may quote the user's files, names or settings."""
    print(safe_text(message), file=file, flush=True)


def print_json(content: object) -> None:
    """Print JSON, spelled so that a CI runner finds no command in its strings."""
    print(json.dumps(content, indent=2).replace("##", r"#\u0023"), flush=True)


def escape_unencodable_output() -> None:
    """Make standard output escape what its encoding lacks, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
