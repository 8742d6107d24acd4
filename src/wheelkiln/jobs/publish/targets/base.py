"""What a kind of target must provide, and the requests and retries that all kinds share."""

import hashlib
import pkgutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import requests
from packaging.version import Version

from wheelkiln.config.project import Project
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.publish.settings import PublishSettings, TargetSettings
from wheelkiln.system import http, process
from wheelkiln.system.retry import retry
from wheelkiln.system.units import duration
from wheelkiln.wheels.filenames import FileIdentity

from . import GITHUB_RELEASE, TARGETS

T = TypeVar("T")

# GitHub's limit on requests lasts up to an hour.
_LONGEST_WAIT = 65 * 60


@dataclass
class OutgoingRelease:
    """The release that is being sent or asked about, and the targets that it has opened."""

    project: Project
    publishing: PublishSettings
    job_context: JobContext
    version: str | None
    commit: str = ""
    tag: str = ""
    """The tag that started the run, if one did."""
    _targets: dict[str, "PublishTarget"] = field(default_factory=dict)

    def target(self, settings: TargetSettings) -> "PublishTarget":
        """Return the one target that these settings describe. This makes no request."""
        if settings.name not in self._targets:
            scheme = settings.table.repository_url.partition("://")[0]
            kind = pkgutil.resolve_name(TARGETS[scheme or GITHUB_RELEASE])
            self._targets[settings.name] = kind(settings, self)
        return self._targets[settings.name]


class RemoteFile(NamedTuple):
    """A file that a target has."""

    file: str
    identity: FileIdentity
    url: str
    sha256: str | None
    size: int | None = None
    uploaded: datetime | None = None
    yanked: bool = False


class DuplicateFile(WheelkilnError):
    """The target says that it has a file of this name."""


def is_transient(status: int) -> bool:
    """Return whether a request that got this status may succeed if it is repeated."""
    return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class PublishTarget(ABC):
    """A place that lists files and takes new ones. A subclass needs only the abstract methods.

    A release calls `check_credentials`, `list_files` and `check_room` on every target, which is
    where a dry run ends. It then calls `prepare` on every target, and last `send` and `finish` on
    one target after another. A `TransientError` from `send` or `_list` is retried.
    """

    def __init__(self, settings: TargetSettings, outgoing: OutgoingRelease) -> None:
        self.settings = settings
        self.url = settings.table.repository_url
        self.outgoing = outgoing
        self._http = http.HttpClient(min(outgoing.publishing.timeout, http.REQUEST_SECONDS))
        self.listed: dict[str, list[RemoteFile]] = {}
        """Each project's files, as last read."""
        self._digests: dict[RemoteFile, str] = {}
        self._paused_until = 0.0

    @abstractmethod
    def send(self, path: Path) -> None:
        """Try once to upload a file. The caller checks afterwards that it has arrived."""

    @abstractmethod
    def _list(self, project: str) -> list[RemoteFile]:
        """Ask once for a project's files. Raise, and never return nothing, if that is unknown."""

    def check_credentials(self) -> None:  # noqa: B027
        """Raise if the credentials are missing or wrong. This changes nothing on the target."""

    def check_room(self, count: int) -> None:  # noqa: B027
        """Raise if the target can't take this many more files. This changes nothing on it."""

    def prepare(self, paths: Sequence[Path]) -> None:  # noqa: B027
        """Do whatever else may fail, before any target gets a file."""

    def finish(self) -> None:  # noqa: B027
        """Show the release to users, now that every file is there."""

    def is_unfinished(self) -> bool:
        """Return whether the release is there, but hidden until `finish` is called."""
        return False

    def released_versions(self, project: str) -> set[Version]:
        """Return the versions of a project that users can get from the target."""
        if project not in self.listed:
            self.list_files(project)
        return {file.identity.version for file in self.listed[project] if not file.yanked}

    def list_files(self, project: str, retries: int | None = None) -> list[RemoteFile]:
        """Return the files that the target has of a project."""
        self.listed[project] = self.retried(lambda: self._list(project), retries)
        return self.listed[project]

    def digest(self, file: RemoteFile, retries: int | None = None) -> str:
        """Return a file's sha256. If the target doesn't state it, the file is downloaded."""
        if not file.sha256 and file not in self._digests:
            self._digests[file] = self.retried(lambda: self._download(file), retries)
        return (file.sha256 or self._digests[file]).lower()

    def retried(self, attempt: Callable[[], T], retries: int | None = None) -> T:
        """Call `attempt` until it succeeds, by default as often as `publish.retries` allows."""
        if retries is None:
            retries = self.outgoing.publishing.table.retries
        return retry(attempt, retries, self.outgoing.job_context.note)

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        """Make one request. Raise `TransientError` if repeating it may help."""
        self._wait_out_pause()
        try:
            response = self._http.request(method, url, **options)
        except requests.RequestException as error:
            raise TransientError(f"{url} doesn't answer ({http.describe_failure(error)})") from None
        pause = 0 if response.ok else self._asked_pause(response)
        if pause or is_transient(response.status_code):
            self._pause(pause)
            raise TransientError(f"{url} answers {response.status_code} {response.reason}")
        return response

    def _asked_pause(self, response: requests.Response) -> float:
        """Return the seconds for which a refusal asks to get no further request."""
        return http.parse_retry_after(response.headers.get("Retry-After"))

    def _pause(self, seconds: float) -> None:
        """Delay the next request."""
        if seconds > _LONGEST_WAIT:
            raise WheelkilnError(
                f"{self.url} takes no request for {duration(seconds)}. Run again after that."
            )
        self._paused_until = time.monotonic() + seconds

    def _wait_out_pause(self) -> None:
        if (seconds := self._paused_until - time.monotonic()) > 0:
            self.outgoing.job_context.note(f"waiting {duration(seconds)}, as {self.url} asks")
            process.check_cancelled(wait=seconds)

    def _download(self, file: RemoteFile) -> str:
        """Download a file, and return its sha256."""
        digest = hashlib.sha256()
        headers = {"Accept": "application/octet-stream"}
        response = self._request("GET", file.url, headers=headers, sink=digest.update)
        if not response.ok:
            raise TransientError(f"{file.file} can't be downloaded ({response.status_code})")
        return digest.hexdigest()
