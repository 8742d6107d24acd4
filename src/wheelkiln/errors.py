"""Failures that users can act on. They are shown as a message, without a traceback."""

import errno
from collections.abc import Iterable


class WheelkilnError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_code = 1


class ConfigError(WheelkilnError):
    """The configuration or the command line is wrong; nothing has been built."""

    exit_code = 2


class TransientError(WheelkilnError):
    """A failure that another attempt may not have, such as a server's 503."""


class DiskFull(WheelkilnError):
    """A write failed for lack of space."""

    def __init__(self, path: object = None) -> None:
        writing = f" (writing {path})" if path else ""
        super().__init__(
            f"the disk is full{writing}. Free some space, for instance with "
            "`invoke cache --clear`, or set WHEELKILN_CACHE to a folder on a larger disk."
        )


class Cancelled(Exception):
    """The run was interrupted."""


def describe_error(error: Exception) -> str:
    """Return the message that users see for any exception."""
    if isinstance(error, WheelkilnError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Give the machine or the container more."
    if not isinstance(error, OSError):
        return f"a bug in wheelkiln ({error!r}); WHEELKILN_DEBUG=1 shows the traceback"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return str(DiskFull(error.filename))
    reason = error.strerror or str(error)
    return f"{reason}: {error.filename}" if error.filename else reason


def closest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that `word` is probably a misspelling of."""
    import difflib

    close = difflib.get_close_matches(word.lower().replace("_", "-"), sorted(choices), n=1)
    return close[0] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest choice, or else lists all of them."""
    known = sorted(choices)
    close = closest(word, known)
    return f"Did you mean {close!r}?" if close else f"Choose from: {', '.join(known)}."
