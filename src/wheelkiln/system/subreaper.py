"""Runs a command, and ends all its descendants when it exits or this process gets SIGTERM.

This module runs in a process of its own. On Linux, orphans become that process's children, so even
a daemon with a new session and an empty environment is found.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

from .watchdog import end_all

_PR_SET_CHILD_SUBREAPER = 36


def supervise(argv: list[str]) -> int:
    """Run the command, end its descendants, and return its exit status as a shell would."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    watched = {signal.SIGTERM, signal.SIGCHLD}
    # A signal that is ignored may be dropped although it is blocked.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, watched)
    try:
        child = os.posix_spawnp(
            argv[0],
            argv,
            os.environ,
            # So that a script's `kill 0` spares this process.
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM),
        )
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}")
        return 127
    status = None
    while status is None:
        status = _reap(child) if signal.sigwait(watched) == signal.SIGCHLD else -signal.SIGTERM
    end_all(lambda: psutil.Process().children(recursive=True))
    _reap(child)
    return 128 - status if status < 0 else status


def _reap(child: int) -> int | None:
    """Collect every child that has exited. Return `child`'s status if it is one of them."""
    status = None
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
    return status
