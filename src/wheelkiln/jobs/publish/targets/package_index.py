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

import requests
from packaging.utils import canonicalize_name

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.indexes.project_page import PAGE_HEADERS, asks_for_password, read_project_page
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.system import http, process
from wheelkiln.system.log import redact
from wheelkiln.wheels.filenames import identify

from . import credentials
from .base import DuplicateFile, PublishTarget, RemoteFile, TargetContext, is_transient
from .trusted_publishing import UploadToken, can_request_id_tokens

_SAYS_DUPLICATE = re.compile(r"already exist|duplicate|updating asset|already been taken", re.I)
_MOST_REDIRECTS = 5


class PackageIndex(PublishTarget):
    """PyPI, or any server that speaks its upload and simple APIs."""

    def __init__(self, settings: TargetSettings, context: TargetContext) -> None:
        super().__init__(settings, context)
        self._credentials = credentials.find_credentials(settings)
        self._timeout = context.publishing.timeout
        self._upload_token = UploadToken(settings, min(self._timeout, http.REQUEST_SECONDS))
        self._attests = False
        self._advice = f"Check the credentials and {settings.where}.index-url."
        self._http.session.auth = self._authorise
        self._http.session.cert = self._credentials.client_certificate

    def check_credentials(self) -> None:
        credentials.check_credentials(self.settings, self._credentials)

    def prepare(self, paths: Sequence[Path]) -> None:
        if self._credentials.password:
            return
        self.retried(self._upload_credentials)
        can_sign = can_request_id_tokens() or "SIGSTORE_ID_TOKEN" in os.environ
        if not (self._context.publishing.table.attestations and can_sign):
            return
        if not find_spec("pypi_attestations"):
            self._context.job_context.warn(
                "no attestations are made: install wheelkiln[attestations]"
            )
            return
        for path in paths:
            # An attestation names the run that made it, and PyPI wants that to be the uploader.
            _attestation(path).unlink(missing_ok=True)
        argv = [sys.executable, "-P", "-m", "pypi_attestations", "sign", *map(str, paths)]
        process.run(
            argv, self._context.job_context.log, "signing the attestations", timeout=self._timeout
        )
        self._attests = True

    def send(self, path: Path) -> None:
        argv = [sys.executable, "-P", "-m", f"{__package__}.twine_upload", self.url, path.name]
        if self._attests:
            argv.append(_attestation(path).name)
        self._wait_out_pause()
        finished = process.run(
            argv,
            self._context.job_context.log,
            "twine",
            env=self._upload_credentials().for_twine(),
            cwd=path.parent,
            check=False,
            timeout=self._timeout,
        )
        if finished.status or finished.timed_out:
            how = "publish.timeout has passed" if finished.timed_out else "twine ended early"
            raise TransientError(f"{self.url} did not take {path.name}: {how}")
        answer = json.loads(finished.output.strip().rpartition("\n")[2])
        if answer["status"] != HTTPStatus.OK:
            self._pause(http.parse_retry_after(answer.get("retry_after")))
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

    def _upload_credentials(self) -> credentials.Credentials:
        """Return the stored credentials, or else those that trusted publishing gives."""
        if self._credentials.password:
            return self._credentials
        return self._credentials.with_token(self._upload_token.get())

    def _list(self, project: str) -> list[RemoteFile]:
        response = self._get(f"{self._index}{project}/")
        if response.status_code != HTTPStatus.OK:
            # pypiserver redirects to PyPI's page for a project that it lacks. A redirect to any
            # other page says nothing about the project.
            last_url = urlsplit(_destination(response))
            if canonicalize_name(last_url.path.rstrip("/").rpartition("/")[2]) == project:
                return []
            raise WheelkilnError(
                f"{self._index}{project}/ redirects to {last_url.netloc}{last_url.path}, which "
                f"may be a sign-in page. {self._advice}"
            )
        return [
            RemoteFile(
                file.filename,
                identity,
                file.url,
                file.digests.get("sha256"),
                file.size,
                file.upload_time,
                file.is_yanked,
            )
            for file in read_project_page(response, project, self._advice)
            if (identity := identify(file.filename))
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
            response = self._get(guess)
            if response.status_code == HTTPStatus.OK and not asks_for_password(response.text):
                return guess
        raise WheelkilnError(
            f"{self.url} has no simple API at /simple/ or /+simple/, or shows a sign-in page "
            f"there. Set {self.settings.where}.index-url, or check the credentials."
        )

    def _get(self, url: str) -> requests.Response:
        """Return a page, a 404, or a redirect to another host, which is not followed."""
        verify = self._credentials.certificates or True
        for _ in range(_MOST_REDIRECTS):
            response = self._request(
                "GET", url, headers=PAGE_HEADERS, allow_redirects=False, verify=verify
            )
            if response.status_code in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
                return response
            if not response.is_redirect:
                break
            if urlsplit(_destination(response)).hostname != urlsplit(url).hostname:
                return response
            url = _destination(response)
        raise WheelkilnError(
            f"{url.partition('?')[0]} answers {response.status_code} {response.reason}. "
            f"{self._advice}"
        )

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the password, but only to a request for the server that takes the uploads."""
        username, password = self._credentials[:2]
        if password and urlsplit(request.url or "")[:2] == urlsplit(self.url)[:2]:
            request.prepare_auth((username, password))
        return request


def _destination(response: requests.Response) -> str:
    """Return the URL that a response redirects to, or else its own."""
    return urljoin(response.url, response.headers.get("Location", ""))


def _attestation(path: Path) -> Path:
    return path.with_name(f"{path.name}.publish.attestation")
