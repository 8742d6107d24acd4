"""Makes HTTP requests that have a deadline, and that an interruption stops at once.

requests' own timeout applies to each read, so a server that sends a byte a second never meets
it. Here a request runs in a thread, and the caller stops waiting when the deadline has passed.
"""

import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from . import process
from .units import duration, size

T = TypeVar("T")

REQUEST_SECONDS = 60.0
SLOWEST_BYTES_PER_SECOND = 10_000
LARGEST_PAGE = 256 * 10**6
LARGEST_DOWNLOAD = 20 * 10**9
MOST_PAGES = 1000
"""How many `Link: rel="next"` pages one listing may have."""

_BLOCK = 1 << 14
_POLL_SECONDS = 0.05


class LimitExceeded(requests.RequestException):
    """An answer took too long, or was too large."""


class Deadline:
    """The time that one request may take. Each byte of the answer's body adds a little."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._started = time.monotonic()
        self.received = 0
        self.is_abandoned = False

    def run(self, call: Callable[[], T]) -> T:
        """Return `call()`. Raise `LimitExceeded` at the deadline, or `Cancelled` if the run is."""
        result: Future[T] = Future()

        def work() -> None:
            try:
                result.set_result(call())
            except BaseException as error:
                result.set_exception(error)

        process.check_cancelled()
        # Python would wait for an executor's thread at exit, but not for a daemon.
        threading.Thread(target=work, daemon=True).start()
        try:
            while not wait([result], _POLL_SECONDS).done:
                process.check_cancelled()
                elapsed = time.monotonic() - self._started
                if elapsed > self._seconds + self.received / SLOWEST_BYTES_PER_SECOND:
                    raise LimitExceeded(f"no whole answer in {duration(elapsed)}")
            return result.result()
        finally:
            self.is_abandoned = True


class HttpClient:
    """Sends requests through one `requests.Session`, each under a `Deadline`."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = seconds or REQUEST_SECONDS
        self.session = requests.Session()
        """For setting credentials, headers and certificates."""

    def request(
        self,
        method: str,
        url: str,
        *,
        seconds: float | None = None,
        sink: Callable[[bytes], object] | None = None,
        **options: Any,
    ) -> requests.Response:
        """Return the response, with its whole body. `options` are those of requests.

        With a `sink`, the body of a successful response is passed to it in blocks, and not kept.
        """
        seconds = seconds or self._seconds
        deadline = Deadline(seconds)

        def exchange() -> requests.Response:
            # This timeout only ends an abandoned thread whose server has gone silent.
            response = self.session.request(
                method, url, stream=True, timeout=seconds + 1, **options
            )
            body = io.BytesIO()
            with response:
                if sink and response.ok:
                    _read_body(response, sink, LARGEST_DOWNLOAD, deadline)
                else:
                    _read_body(response, body.write, LARGEST_PAGE, deadline)
            # requests has no public way to give a streamed response its body back.
            response._content = body.getvalue()
            return response

        return deadline.run(exchange)


def login_for(
    url: str, username: str, password: str
) -> Callable[[requests.PreparedRequest], requests.PreparedRequest]:
    """Return a session's `auth`, which gives the login only to the scheme, host and port of `url`.

    An index may keep its files on a host that must not learn its password.
    """

    def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
        if urlsplit(request.url or "")[:2] == urlsplit(url.lower())[:2]:
            request.prepare_auth((username, password))
        return request

    return authorise


def describe_failure(error: Exception) -> str:
    """Return a few words on a failed request. requests' own message may quote a signed URL."""
    response = getattr(error, "response", None)
    if response is not None:
        return f"{response.status_code} {response.reason}"
    return str(error) if isinstance(error, LimitExceeded) else type(error).__name__


def parse_retry_after(header: str | None) -> float:
    """Return the seconds that a `Retry-After` header asks for, or 0 if it is absent or wrong."""
    with suppress(InvalidHeader, ValueError, OverflowError):
        return Retry().parse_retry_after(header or "0")
    return 0


def _read_body(
    response: requests.Response, sink: Callable[[bytes], object], limit: int, deadline: Deadline
) -> None:
    for block in response.iter_content(_BLOCK):
        if deadline.is_abandoned:
            return
        deadline.received += len(block)
        if deadline.received > limit:
            raise LimitExceeded(f"an answer of more than {size(limit)}")
        sink(block)
