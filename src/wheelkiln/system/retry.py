"""Retrying a request that may fail for a passing reason."""

from collections.abc import Callable
from typing import TypeVar

from wheelkiln.errors import TransientError

from . import process

T = TypeVar("T")

_LONGEST_PAUSE = 60


def retry(attempt: Callable[[], T], retries: int, note: Callable[[str], None]) -> T:
    """Call `attempt`, and again after each `TransientError`, doubling the pause each time."""
    for count in range(retries):
        try:
            return attempt()
        except TransientError as failure:
            pause = min(2**count, _LONGEST_PAUSE)
            summary = str(failure).partition("\n")[0]
            note(f"{summary}; trying again in {pause}s")
            process.check_cancelled(wait=pause)
    return attempt()
