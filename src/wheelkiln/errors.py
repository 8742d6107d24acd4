"""Failures that users can act on. They are shown as a message, without a traceback."""

import errno
import os
from collections.abc import Iterable
from pathlib import Path

# With more than this free, a disk is not taken for the one that a program found full.
_ROOMY_BYTES = 10 << 30


class WheelkilnError(Exception):
    """A failure whose message names the cause and the fix."""

    exit_code = 1


class ConfigError(WheelkilnError):
    """The configuration or the command line is wrong; nothing has been built."""

    exit_code = 2


class TransientError(WheelkilnError):
    """A failure that another attempt may not have, such as a server's 503."""


class DiskFull(WheelkilnError):
    """A write failed for lack of space. Without the file's path, the fullest disk is named."""

    def __init__(self, path: str | Path | None = None) -> None:
        cache = cache_root()
        if path:
            folder = _existing(Path(path).absolute().parent)
        else:
            temporary = Path(os.environ.get("TMPDIR") or "/tmp")
            written_to = [cache, cache / "work", cache / "packages", Path.cwd(), temporary]
            folder = min(map(_existing, written_to), key=_free_bytes)

        advice = "Free some space there."
        if folder.is_relative_to(cache) or folder.stat().st_dev == _existing(cache).stat().st_dev:
            advice = (
                "Free some space, for instance with `invoke cache --clear`, or set "
                "WHEELKILN_CACHE to a folder on a larger disk."
            )

        if path or _free_bytes(folder) < _ROOMY_BYTES:
            super().__init__(f"the disk is full at {folder}. {advice}")
        else:
            super().__init__(
                "the disk is full where a command wrote, though the cache and the project have "
                "room. The log may name the file. Check the container engine's disk, and /dev/shm."
            )


def cache_root() -> Path:
    """Return the cache folder. It is defined here since the advice on a full disk depends on it."""
    import platformdirs

    chosen = os.environ.get("WHEELKILN_CACHE") or platformdirs.user_cache_dir("wheelkiln")
    return Path(chosen).expanduser().resolve()


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _free_bytes(folder: Path) -> int:
    status = os.statvfs(folder)
    return status.f_bavail * status.f_frsize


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
        # A failed copy names its source first.
        return str(DiskFull(error.filename2 or error.filename))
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
