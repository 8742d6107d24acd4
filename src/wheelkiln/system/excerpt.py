"""Picks the few lines of a failed command's output that explain the failure."""

import re
from collections.abc import Iterable
from itertools import islice

_COMPILER_ERROR = re.compile(
    r"(?:\(\d+\)|:\d+(?::\d+)?|line \d+;|^(?:ptxas|nvcc|cc1plus|g\+\+|gcc|nvlink))"
    r"\s*:?\s*(?:fatal |catastrophic )?(?:error|fatal)\b"
    r"|: undefined reference to |ld: cannot find |: multiple definition of "
)
_TAIL_LINES = 12
_LINE_LENGTH = 400


def first_compiler_error(lines: Iterable[str]) -> str | None:
    """Return the first compiler or linker error, with its source line and caret, or None."""
    remaining = iter(lines)
    for line in remaining:
        if _COMPILER_ERROR.search(line[:2000]):
            shown = [line]
            for following in islice(remaining, 2):
                if not following.startswith(" "):
                    break
                shown.append(following)
            return _shorten(shown)
    return None


def excerpt(output: str) -> str:
    """Return the last lines of a command's output that are not blank."""
    return _shorten([line for line in output.splitlines() if line.strip()][-_TAIL_LINES:])


def _shorten(lines: list[str]) -> str:
    return "\n".join(line.rstrip()[:_LINE_LENGTH] for line in lines)
