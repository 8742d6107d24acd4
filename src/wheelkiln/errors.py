"""Failures that users can act on. They are shown as a message, never as a traceback."""

from collections.abc import Iterable


class WheelkilnError(Exception):
    exit_code = 1


class ConfigError(WheelkilnError):
    """The configuration or the command line is wrong; nothing has been built."""

    exit_code = 2


class Cancelled(Exception):
    """The run was interrupted."""


def suggest(word: str, choices: Iterable[str]) -> str:
    import difflib

    known = sorted(choices)
    close = difflib.get_close_matches(word.lower().replace("_", "-"), known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def explain(error: OSError) -> str:
    import errno

    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(error.filename)
    return f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}"


def disk_full(path: object = None) -> str:
    return (
        f"the disk is full{f' (writing {path})' if path else ''}. Free some space, for instance "
        "with `invoke cache --clear`, or set WHEELKILN_CACHE to a folder on a larger disk."
    )
