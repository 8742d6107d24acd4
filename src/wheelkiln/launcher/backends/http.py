"""A shared compile cache on any HTTP server that answers GET and PUT."""

from __future__ import annotations

import base64
import io
import os
import threading
import time
from contextlib import suppress
from typing import Callable

from ..settings import REMOTE_TOKEN_VARIABLE, Settings

_SILENCE_SECONDS = 3
# A request has this long, plus the time that its bytes so far would take at the slowest rate. So a
# large entry can cross a slow link, and a server that trickles is dropped early.
_BASE_SECONDS = 10
_SLOWEST_BYTES_PER_SECOND = 50_000
_LONGEST_SECONDS = 300
_LARGEST_ENTRY = 1 << 30
_LONGEST_REFUSAL = 1 << 10
_BLOCK = 1 << 16


class HttpBackend:
    """Reads and writes entries at `<remote URL>/<first two characters of the key>/<key>`.

    After one failure, a marker file stops every launcher of the run from trying again. A failed GET
    disables all requests; a failed PUT disables only uploads.
    """

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._warn = warn

    def get(self, key: str) -> bytes | None:
        """Download an entry, or return None if it is missing or the server has failed."""
        return self._request("GET", key)

    def put(self, key: str, blob: bytes) -> None:
        """Upload an entry, unless the cache is read-only or a request has failed in this run."""
        if self._settings.remote_writable and not os.path.exists(self._marker_path("PUT")):
            self._request("PUT", key, blob)

    def _marker_path(self, method: str) -> str:
        return f"{self._settings.remote_down_marker}.{method}"

    def _request(self, method: str, key: str, body: bytes = b"") -> bytes | None:
        """Return a GET's content. After a failure, disable the method and return None."""
        if os.path.exists(self._marker_path("GET")):
            return None
        transfer = _Transfer(method, body, lambda: self._address(method, f"{key[:2]}/{key}", body))
        transfer.start()
        if not transfer.ends_in_time():
            problem = "it timed out, being too slow"
        elif transfer.refusal:
            problem = self._explain(method, *transfer.refusal)
        else:
            problem = transfer.problem
        if problem:
            self._disable(method, problem)
            return None
        return transfer.content

    def _address(self, method: str, path: str, body: bytes) -> tuple[str, dict[str, str]]:
        """Return the URL of a request for an entry, and the headers that authorise it."""
        url = f"{self._settings.remote.rstrip('/')}/{path}"
        token = os.environ.get(REMOTE_TOKEN_VARIABLE, "").strip()
        if ":" in token:
            return url, {"Authorization": "Basic " + base64.b64encode(token.encode()).decode()}
        return url, {"Authorization": f"Bearer {token}"} if token else {}

    def _explain(self, method: str, status: int, answer: bytes) -> str:
        """Return the problem that an error status shows, or nothing for a missing entry."""
        return "" if (method, status) == ("GET", 404) else f"it answered {method} with {status}"

    def _disable(self, method: str, reason: str) -> None:
        """Create the marker file for `method`. Only the launcher that creates it warns."""
        with suppress(OSError), open(self._marker_path(method), "x"):
            what = "used" if method == "GET" else "written to"
            self._warn(f"the remote cache is not {what} for the rest of this run: {reason}")


class _Transfer(threading.Thread):
    """One request, in a thread that can be abandoned.

    A socket's timeout restarts with every byte, and doesn't cover looking up the host's name.
    """

    def __init__(
        self, method: str, body: bytes, address: Callable[[], tuple[str, dict[str, str]]]
    ) -> None:
        super().__init__(daemon=True)
        self._method = method
        self._address = address
        self._length = len(body)
        # A PUT reads from this buffer and a GET writes to it, so its position is the progress.
        self._buffer = io.BytesIO(body)
        self.content: bytes | None = None
        self.refusal: tuple[int, bytes] | None = None
        """An error status, and the start of the answer."""
        self.problem = ""

    def ends_in_time(self) -> bool:
        """Wait for the request, and return False if its deadline passes first."""
        started = time.monotonic()
        while self.is_alive():
            earned = _BASE_SECONDS + self._buffer.tell() / _SLOWEST_BYTES_PER_SECOND
            left = started + min(earned, _LONGEST_SECONDS) - time.monotonic()
            if left <= 0:
                # The thread fails at its next use of the buffer.
                self._buffer.close()
                return False
            self.join(left)
        return True

    def run(self) -> None:
        """Make the request, and set `content`, `refusal` or `problem`."""
        # Imported late: these double the launcher's start-up time, and most builds have no remote
        # cache.
        import http.client
        import urllib.error

        try:
            self._exchange()
        except urllib.error.HTTPError as error:
            self.refusal = error.code, b""
            with suppress(OSError, http.client.HTTPException):
                self.refusal = error.code, error.read(_LONGEST_REFUSAL)
        except OSError as error:
            self.problem = str(getattr(error, "reason", error))
        except (ValueError, http.client.HTTPException) as error:
            # Report only the error's type, because its message may quote the token.
            self.problem = type(error).__name__

    def _exchange(self) -> None:
        import urllib.request

        url, headers = self._address()
        request = urllib.request.Request(url, method=self._method)
        request.add_header("Content-Type", "application/octet-stream")
        if self._method == "PUT":
            request.data = self._buffer
            request.add_header("Content-Length", str(self._length))
        for name, value in headers.items():
            request.add_unredirected_header(name, value)
        with urllib.request.urlopen(request, timeout=_SILENCE_SECONDS) as response:
            if self._method == "GET":
                while self._buffer.write(response.read1(_BLOCK)):
                    if self._buffer.tell() > _LARGEST_ENTRY:
                        raise OSError("it sent an entry of over 1 GiB")
                if response.length:
                    raise OSError("it closed the connection in the middle of an entry")
                self.content = self._buffer.getvalue()
