"""A shared compile cache on any HTTP server that answers GET and PUT."""

from __future__ import annotations

import base64
import os
from contextlib import suppress
from typing import Callable

from ..settings import REMOTE_TOKEN_VARIABLE, Settings

_TIMEOUT_SECONDS = 3


class HttpBackend:
    """After one failure, a marker file keeps every launcher of the run from trying again."""

    def __init__(self, settings: Settings, warn: Callable[[str], None]) -> None:
        self._settings = settings
        self._warn = warn

    def get(self, key: str) -> bytes:
        return self._request("GET", key, None)

    def put(self, key: str, blob: bytes) -> None:
        if self._settings.remote_writable and not os.path.exists(self._marker("PUT")):
            self._request("PUT", key, blob)

    def _marker(self, method: str) -> str:
        return f"{self._settings.remote_down_marker}.{method}"

    def _request(self, method: str, key: str, body: bytes | None) -> bytes:
        if os.path.exists(self._marker("GET")):
            return b""
        # These imports double the launcher's start-up, and most builds have no remote.
        import http.client
        import urllib.error
        import urllib.request

        url = f"{self._settings.remote.rstrip('/')}/{key[:2]}/{key}"
        request = urllib.request.Request(url, body, method=method)
        request.add_header("Content-Type", "application/octet-stream")
        token = os.environ.get(REMOTE_TOKEN_VARIABLE, "").strip()
        if token:
            basic = "Basic " + base64.b64encode(token.encode()).decode()
            request.add_unredirected_header(
                "Authorization", basic if ":" in token else f"Bearer {token}"
            )
        try:
            with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                return bytes(response.read())
        except urllib.error.HTTPError as error:
            if method == "PUT" or error.code != 404:
                self._give_up(method, f"it answered {method} with {error.code}")
        except OSError as error:
            self._give_up(method, str(getattr(error, "reason", error)))
        except (ValueError, http.client.HTTPException) as error:
            # Their text may quote the token.
            self._give_up(method, type(error).__name__)
        return b""

    def _give_up(self, method: str, reason: str) -> None:
        with suppress(OSError), open(self._marker(method), "x"):
            what = "used" if method == "GET" else "written to"
            self._warn(f"the remote cache is not {what} for the rest of this run: {reason}")
