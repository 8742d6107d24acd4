"""What every kind of target can do: say what it holds, and take a file."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import requests

from wheelkiln.artifacts.filenames import FileIdentity
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.publish.settings import PublishSettings, TargetSettings
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.retry import retry

T = TypeVar("T")

_READ_SECONDS = 60


class RemoteFile(NamedTuple):
    file: str
    identity: FileIdentity
    url: str
    sha256: str | None
    size: int | None = None
    uploaded: datetime | None = None


class DuplicateFile(WheelkilnError):
    """The target says that it has a file of this name."""


def is_transient(status: int) -> bool:
    return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class PublishTarget(ABC):
    url: str

    def __init__(
        self, target: TargetSettings, publishing: PublishSettings, job_context: JobContext
    ) -> None:
        self.settings = target
        self._retries = publishing.table.retries
        self._timeout = publishing.timeout
        self._job_context = job_context
        self._session = requests.Session()
        self._digests: dict[RemoteFile, str] = {}

    @abstractmethod
    def check_credentials(self) -> None:
        """Changes nothing."""

    @abstractmethod
    def send(self, path: Path) -> None:
        """One attempt. That it returns is no proof that the file arrived."""

    @abstractmethod
    def _list(self, project: str) -> list[RemoteFile]: ...

    def prepare(self, paths: Sequence[Path]) -> None:  # noqa: B027
        """The last step that may fail before any target is written to."""

    def finish(self) -> None:  # noqa: B027
        """Every file is there."""

    def list_files(self, project: str, retries: int | None = None) -> list[RemoteFile]:
        """Return the files that the target has of a project."""
        return self.retried(lambda: self._list(project), retries)

    def digest(self, file: RemoteFile, retries: int | None = None) -> str:
        """A target that states no sha256 has its file downloaded."""
        if not file.sha256 and file not in self._digests:
            self._digests[file] = self.retried(lambda: self._download(file), retries)
        return (file.sha256 or self._digests[file]).lower()

    def retried(self, attempt: Callable[[], T], retries: int | None = None) -> T:
        """Call `attempt` until it succeeds, by default as often as `publish.retries` allows."""
        return retry(attempt, self._retries if retries is None else retries, self._job_context.note)

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        process.check_cancelled()
        options.setdefault("timeout", min(self._timeout, _READ_SECONDS))
        try:
            response = self._session.request(method, url, **options)
        except requests.RequestException as error:
            raise TransientError(f"{url} doesn't answer ({type(error).__name__})") from None
        if is_transient(response.status_code):
            raise TransientError(f"{url} answers {response.status_code} {response.reason}")
        return response

    def _download(self, file: RemoteFile) -> str:
        digest = hashlib.sha256()
        headers = {"Accept": "application/octet-stream"}
        try:
            with self._request("GET", file.url, stream=True, headers=headers) as response:
                response.raise_for_status()
                for block in response.iter_content(1 << 20):
                    process.check_cancelled()
                    digest.update(block)
        except requests.RequestException as error:
            raise TransientError(
                f"{file.file} can't be downloaded ({type(error).__name__})"
            ) from None
        return digest.hexdigest()
