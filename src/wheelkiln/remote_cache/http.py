"""A shared compile cache on any HTTP server that answers GET and PUT."""

import base64
import io
import os
from http import HTTPStatus
from typing import Any

import requests
from urllib3.util import Retry

from wheelkiln.system.http import SLOWEST_BYTES_PER_SECOND, HttpClient, describe_failure

from . import base
from .base import RemoteFailure


class HttpStore:
    """Keeps files below a URL."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._client = HttpClient(base.REQUEST_SECONDS)
        session = self._client.session
        retry = Retry(
            base.ATTEMPTS - 1,
            read=False,
            status_forcelist=[429, 500, 502, 503, 504],
            backoff_factor=0.2,
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))

        token = os.environ.get(base.TOKEN_VARIABLE, "").strip()
        self._authorization = f"Bearer {token}"
        if ":" in token:
            self._authorization = "Basic " + base64.b64encode(token.encode()).decode()
        session.auth = self._authorise if token else None

    def get(self, path: str) -> bytes | None:
        """Return a file, or None if there is none."""
        content = io.BytesIO()

        def keep(block: bytes) -> None:
            content.write(block)
            if content.tell() > base.LARGEST_ENTRY:
                raise RemoteFailure("it sent an entry of over 1 GiB")

        status = self._request("GET", path, sink=keep)
        return None if status == HTTPStatus.NOT_FOUND else content.getvalue()

    def put(self, path: str, content: bytes) -> None:
        """Store a file."""
        seconds = base.REQUEST_SECONDS + len(content) / SLOWEST_BYTES_PER_SECOND
        self._request("PUT", path, data=content, seconds=min(seconds, base.LONGEST_SECONDS))

    def _request(self, method: str, path: str, **options: Any) -> int:
        try:
            response = self._client.request(method, f"{self._url}/{path}", **options)
        except (requests.RequestException, ValueError) as error:
            raise RemoteFailure(describe_failure(error)) from None
        if not response.ok and (method, response.status_code) != ("GET", HTTPStatus.NOT_FOUND):
            raise RemoteFailure(f"it answered {method} with {response.status_code}")
        return response.status_code

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._authorization
        return request
