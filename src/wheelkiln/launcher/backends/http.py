"""A shared compile cache on any HTTP server that answers GET and PUT."""

from __future__ import annotations

import base64
import os
from contextlib import suppress
from typing import Callable

from ..settings import REMOTE_TOKEN_VARIABLE, Settings

_TIMEOUT_SECONDS = 3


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
        return self._request("GET", key, None)

    def put(self, key: str, blob: bytes) -> None:
        """Upload an entry, unless the cache is read-only or a request has failed in this run."""
        if self._settings.remote_writable and not os.path.exists(self._marker_path("PUT")):
            self._request("PUT", key, blob)

    def _marker_path(self, method: str) -> str:
        return f"{self._settings.remote_down_marker}.{method}"

    def _request(self, method: str, key: str, body: bytes | None) -> bytes | None:
        if os.path.exists(self._marker_path("GET")):
            return None
        # Imported late: these double the launcher's start-up time, and most builds have no remote
        # cache.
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
                self._disable(method, f"it answered {method} with {error.code}")
        except OSError as error:
            self._disable(method, str(getattr(error, "reason", error)))
        except (ValueError, http.client.HTTPException) as error:
            # Report only the error's type, because its message may quote the token.
            self._disable(method, type(error).__name__)
        return None

    def _disable(self, method: str, reason: str) -> None:
        """Create the marker file for `method`. Only the launcher that creates it warns."""
        with suppress(OSError), open(self._marker_path(method), "x"):
            what = "used" if method == "GET" else "written to"
            self._warn(f"the remote cache is not {what} for the rest of this run: {reason}")
