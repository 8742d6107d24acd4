"""Reads a package index through its simple API, and uploads to it with twine."""

import json
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pypi_simple
import requests

from wheelkiln.artifacts.filenames import identify
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.publish.settings import PublishSettings, TargetSettings
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.log import redact

from . import credentials
from .base import DuplicateFile, PublishTarget, RemoteFile, is_transient

_HEADERS = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED, "Cache-Control": "max-age=0"}
_SAYS_DUPLICATE = re.compile(r"already exist|duplicate|updating asset|already been taken", re.I)
_MOST_REDIRECTS = 5


class PackageIndex(PublishTarget):
    """PyPI, or any server that speaks its upload and simple APIs."""

    def __init__(
        self, target: TargetSettings, publishing: PublishSettings, job_context: JobContext
    ) -> None:
        super().__init__(target, publishing, job_context)
        self.url = target.table.repository_url
        self._credentials = credentials.find_credentials(target)
        self._wants_attestations = publishing.table.attestations
        self._attests = False
        self._session.auth = self._authorise
        self._session.cert = self._credentials.client_certificate

    def check_credentials(self) -> None:
        credentials.check_credentials(self.settings, self._credentials)

    def prepare(self, paths: Sequence[Path]) -> None:
        if self._credentials.password:
            return
        credentials.try_trusted_publishing(self.settings)
        on_gitlab = "ACTIONS_ID_TOKEN_REQUEST_URL" not in os.environ
        if not self._wants_attestations or (on_gitlab and "SIGSTORE_ID_TOKEN" not in os.environ):
            return
        if not find_spec("pypi_attestations"):
            self._job_context.warn("no attestations are made: install wheelkiln[attestations]")
            return
        for path in paths:
            # An attestation names the run that made it, and PyPI wants that to be the uploader.
            _attestation(path).unlink(missing_ok=True)
        argv = [sys.executable, "-P", "-m", "pypi_attestations", "sign", *map(str, paths)]
        process.run(argv, self._job_context.log, "signing the attestations", timeout=self._timeout)
        self._attests = True

    def send(self, path: Path) -> None:
        argv = [sys.executable, "-P", "-m", f"{__package__}.twine_upload", self.url, path.name]
        if self._attests:
            argv.append(_attestation(path).name)
        finished = process.run(
            argv,
            self._job_context.log,
            "twine",
            env=self._credentials.for_twine(),
            cwd=path.parent,
            check=False,
            timeout=self._timeout,
        )
        if finished.status or finished.timed_out:
            how = "publish.timeout has passed" if finished.timed_out else "twine ended early"
            raise TransientError(f"{self.url} did not take {path.name}: {how}")
        answer = json.loads(finished.output.strip().rpartition("\n")[2])
        if answer["status"] != HTTPStatus.OK:
            raise self._explain(path, answer["status"], redact(answer["text"]))

    def _explain(self, path: Path, status: int | None, text: str) -> WheelkilnError:
        """Return the error for an upload that the server refused or didn't answer."""
        if status is None:
            return TransientError(f"{self.url} did not take {path.name} ({text})")
        reason = " ".join(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", text).split())
        message = f"{self.url} refused {path.name}\n{status or 'twine:'} {reason}"
        if status == HTTPStatus.CONFLICT or _SAYS_DUPLICATE.search(reason):
            return DuplicateFile(message)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return WheelkilnError(f"{message}\nCheck the credentials, and that they may upload.")
        return TransientError(message) if is_transient(status) else WheelkilnError(message)

    def _list(self, project: str) -> list[RemoteFile]:
        response = self._get(f"{self._index}{project}/")
        if response is None:
            return []
        try:
            packages = pypi_simple.ProjectPage.from_response(response, project).packages
        except (ValueError, pypi_simple.UnsupportedRepoVersionError):
            raise TransientError(f"{response.url} is no page of a simple index") from None
        return [
            RemoteFile(p.filename, identity, p.url, p.digests.get("sha256"), p.size, p.upload_time)
            for p in packages
            if (identity := identify(p.filename))
        ]

    @cached_property
    def _index(self) -> str:
        """The URL of the simple API: `index-url`, or else a guess from `repository-url`."""
        if named := self.settings.table.index_url:
            return named.rstrip("/") + "/"
        root = self.url.rstrip("/").removesuffix("/legacy")
        if credentials.is_pypi(self.settings):
            return root.replace("://upload.", "://") + "/simple/"
        # A wrong guess would pass for an empty index, so it must have a front page.
        guesses = [f"{root}/simple/"]
        if urlsplit(root).path.count("/") >= 2:  # devpi's /USER/INDEX
            guesses.insert(0, f"{root}/+simple/")
        for guess in guesses:
            if self._get(guess) is not None:
                return guess
        raise WheelkilnError(
            f"{self.url} has no simple API at /simple/ or /+simple/. "
            f"Set {self.settings.where}.index-url."
        )

    def _get(self, url: str) -> requests.Response | None:
        """Return a page, or None if there is no such page."""
        verify = self._credentials.certificates or True
        for _ in range(_MOST_REDIRECTS):
            response = self._request(
                "GET", url, headers=_HEADERS, allow_redirects=False, verify=verify
            )
            if not response.is_redirect:
                break
            moved = urljoin(url, response.headers["Location"])
            # pypiserver sends whoever asks for a package that it lacks on to PyPI.
            if urlsplit(moved).hostname != urlsplit(url).hostname:
                return None
            url = moved
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if response.status_code != HTTPStatus.OK:
            raise WheelkilnError(
                f"{url} answers {response.status_code} {response.reason}. Check the credentials "
                f"and {self.settings.where}.index-url."
            )
        return response

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the password, but only to a request for the server that takes the uploads."""
        username, password = self._credentials[:2]
        if password and urlsplit(request.url or "")[:2] == urlsplit(self.url)[:2]:
            request.prepare_auth((username, password))
        return request


def _attestation(path: Path) -> Path:
    return path.with_name(f"{path.name}.publish.attestation")
