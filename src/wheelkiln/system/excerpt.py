"""Picks the few lines of a failed command's output that explain the failure."""

import re
from collections.abc import Iterable
from itertools import islice

_COMPILER_ERROR = re.compile(
    r"(?:\(\d+\)|:\d+(?::\d+)?|line \d+;|^(?:ptxas|nvcc|cc1plus|g\+\+|gcc|nvlink))"
    r"\s*:?\s*(?:fatal |catastrophic )?(?:error|fatal)\b"
    r"|: undefined reference to |ld: cannot find |: multiple definition of "
    r"|^\s*CMake Error|meson\.build:\d+:\d+: ERROR: |^ninja: (?:error|fatal): "
    r"|^error\[E\d+\]: "
)
_MISSING_PROGRAM = re.compile(r"\S+: (?:command )?not found$|No such file or directory: '[\w+-]+'$")
_CMAKE_LINES = 6
_TAIL_LINES = 12
_LINE_LENGTH = 400


def first_compiler_error(lines: Iterable[str]) -> str | None:
    """Return the first error of a compiler, linker or build tool, or None.

    The indented lines that follow belong to it: the source line and the caret, or CMake's text.
    """
    remaining = iter(lines)
    for line in remaining:
        if _COMPILER_ERROR.search(line[:2000]):
            shown = [line]
            if "CMake Error" in line:
                remaining = (following for following in remaining if following.strip())
            for following in islice(remaining, _CMAKE_LINES if "CMake Error" in line else 2):
                if not following.startswith(" "):
                    break
                shown.append(following)
            return _shorten(shown)
    return None


def first_missing_program(lines: Iterable[str]) -> str | None:
    """Return the first line in which a shell or Python says that it found no program to run."""
    found = (line for line in lines if len(line) < _LINE_LENGTH and _MISSING_PROGRAM.search(line))
    return next(found, None)


def excerpt(output: str) -> str:
    """Return the last lines of a command's output that are not blank."""
    return _shorten([line for line in output.splitlines() if line.strip()][-_TAIL_LINES:])


def _shorten(lines: list[str]) -> str:
    return "\n".join(line.rstrip()[:_LINE_LENGTH] for line in lines)
