"""Serves the launchers' requests for the remote cache. `launcher/store.py` describes them."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from wheelkiln.errors import Cancelled
from wheelkiln.launcher.api import Store
from wheelkiln.system.log import redact

from .base import RemoteFailure, RemoteStore

_REQUEST = re.compile(r"([0-9a-f]{64})\.(get|put)")
_POLL_SECONDS = 0.005
_TRANSFERS_AT_ONCE = 4


def open_store(url: str) -> RemoteStore:
    """Return the client for a URL. Its library is imported only now, since that takes long."""
    if url.startswith("s3://"):
        from .s3 import S3Store

        return S3Store(url)
    from .http import HttpStore

    return HttpStore(url)


class Relay:
    """Moves entries between the local store and the remote cache at `url`.

    A remote failure never fails a build. After one, the remote is left alone: a failed download
    ends all requests, and a failed upload ends the uploads.
    """

    def __init__(
        self, url: str, store: Store, warn: Callable[[str], None], *, is_writable: bool
    ) -> None:
        self._url = url
        self._store = store
        self._warn = warn
        self._allowed = {"get", "put"} if is_writable else {"get"}
        self._lock = threading.Lock()
        self._remote: RemoteStore | None = None
        self._in_progress: set[str] = set()

    @contextmanager
    def serving(self, folder: Path) -> Iterator[None]:
        """Answer the requests in a new folder. Leaving the block waits for the uploads."""
        folder.mkdir()
        has_ended = threading.Event()
        thread = threading.Thread(target=self._serve, args=(folder, has_ended), daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            self._allowed.clear()
            raise
        finally:
            has_ended.set()
            thread.join()

    def _serve(self, folder: Path, has_ended: threading.Event) -> None:
        # A compile waits for each download, so downloads never queue behind uploads.
        with (
            ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as downloads,
            ThreadPoolExecutor(_TRANSFERS_AT_ONCE) as uploads,
            suppress(FileNotFoundError),
        ):
            is_last_round = False
            while not is_last_round:
                is_last_round = has_ended.wait(_POLL_SECONDS)
                for name in set(os.listdir(folder)) - self._in_progress:
                    if request := _REQUEST.fullmatch(name):
                        self._in_progress.add(name)
                        pool = downloads if request[2] == "get" else uploads
                        pool.submit(self._answer, folder / name, *request.groups())

    def _answer(self, request: Path, key: str, method: str) -> None:
        try:
            if method in self._allowed:
                self._transfer(key, method)
        except RemoteFailure as failure:
            self._give_up(method, str(failure))
        except Cancelled:
            self._allowed.clear()
        except Exception as error:
            # A library's own message may quote the credentials.
            self._give_up(method, type(error).__name__)
        finally:
            request.unlink(missing_ok=True)
            self._in_progress.discard(request.name)

    def _transfer(self, key: str, method: str) -> None:
        with self._lock:
            self._remote = remote = self._remote or open_store(self._url)
        path = f"{key[:2]}/{key}"
        if method == "get":
            self._store.add_stored_form(key, remote.get(path) or b"")
        elif content := self._store.stored_form(key):
            remote.put(path, content)

    def _give_up(self, method: str, reason: str) -> None:
        with self._lock:
            if method in self._allowed:
                self._allowed -= {"get", "put"} if method == "get" else {"put"}
                what = "used" if method == "get" else "written to"
                self._warn(
                    redact(f"the remote cache is not {what} for the rest of this run: {reason}")
                )
