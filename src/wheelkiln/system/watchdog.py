"""Ends the processes of one run, which carry a tag in their environment.

As a script it first waits for its input to close, which happens however the run ends. Process
groups are not enough, since ninja gives each compiler a group of its own.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import psutil

_GRACE_SECONDS = 2


def end_tagged(variable: str, tag: str) -> None:
    """End every process whose environment has `variable` set to `tag`, and its descendants."""
    if tag:
        end_all(lambda: _tagged(variable, tag))


def end_all(find: Callable[[], Iterable[psutil.Process]]) -> None:
    """Send SIGTERM, and later SIGKILL, to what `find` returns, until nothing is left.

    A process that was found once is ended even if `find` no longer returns it.
    """
    deadline = time.monotonic() + _GRACE_SECONDS
    known: set[psutil.Process] = set()
    while time.monotonic() < deadline + _GRACE_SECONDS:
        found = _with_descendants({*find(), *known})
        if not found:
            return
        for process in found:
            with suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in known:
                    process.terminate()
        known = found
        time.sleep(0.05)


def _tagged(variable: str, tag: str) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == tag:
                yield process


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for process in processes:
        with suppress(psutil.Error, OSError):
            is_alive = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
            if is_alive and process not in found:
                found.update([process, *process.children(recursive=True)])
    return found


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_tagged(*sys.argv[1:])
