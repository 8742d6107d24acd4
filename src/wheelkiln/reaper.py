"""Ends the processes of one run, which it knows by a tag in their environment.

As a script it first waits for its input to close, which happens however the run ends. Process
groups would not do: ninja gives each compiler a group of its own.
"""

import sys
import time
from contextlib import suppress

import psutil

_GRACE_SECONDS = 2


def end_tagged(variable: str, tag: str) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    known: set[psutil.Process] = set()
    while tag and time.monotonic() < deadline + _GRACE_SECONDS:
        found = _find(variable, tag, known)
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


def _find(variable: str, tag: str, known: set[psutil.Process]) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            ours = process in known or process.environ().get(variable) == tag
            if ours and process not in found and process.status() != psutil.STATUS_ZOMBIE:
                found.update([process, *process.children(recursive=True)])
    return found


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_tagged(*sys.argv[1:])
