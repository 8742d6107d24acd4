"""Asks the run's own process for entries of the remote cache, so that builds need no credentials.

A request is an empty file, `KEY.get` or `KEY.put`, which that process removes when it is done. The
entry itself passes through the local store. Files reach into any container, and sockets don't.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

_POLL_SECONDS = 0.005
# After this long, the file is compiled here.
_LONGEST_WAIT_SECONDS = 300


class Remote:
    """The folder for requests. It is gone once the run has ended."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def fetch(self, key: str) -> None:
        """Wait until an entry is in the local store, if the remote cache has it."""
        request = self._ask(f"{key}.get")
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while os.path.exists(request) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def offer(self, key: str) -> None:
        """Have a local entry uploaded, without waiting for that."""
        self._ask(f"{key}.put")

    def _ask(self, name: str) -> str:
        path = os.path.join(self._folder, name)
        with suppress(OSError), open(path, "a"):
            pass
        return path
