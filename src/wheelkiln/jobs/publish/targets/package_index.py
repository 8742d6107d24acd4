"""Reads a package index through its simple API, and uploads to it with twine."""

import json
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property, partial
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.indexes.client import SimpleIndex
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.system import http, process
from wheelkiln.system.log import redact
from wheelkiln.wheels.filenames import identify

from .base import DuplicateFile, OutgoingRelease, PublishTarget, RemoteFile, is_transient
from .credentials import Credentials, can_request_id_tokens

_SAYS_DUPLICATE = re.compile(r"already exist|duplicate|updating asset|already been taken", re.I)


class PackageIndex(PublishTarget):
    """PyPI, or any server that speaks its upload and simple APIs."""

    def __init__(self, settings: TargetSettings, outgoing: OutgoingRelease) -> None:
        super().__init__(settings, outgoing)
        self._timeout = outgoing.publishing.timeout
        self._credentials = login = Credentials(settings, min(self._timeout, http.REQUEST_SECONDS))
        self._attests = False
        # An `auth` that adds nothing still keeps requests from using ~/.netrc.
        self._http.session.auth = lambda request: request
        if login.password:
            self._http.session.auth = http.login_for(self.url, login.username, login.password)
        self._http.session.cert = login.client_certificate

    def check_credentials(self) -> None:
        self._credentials.check()

    def prepare(self, paths: Sequence[Path]) -> None:
        if self._credentials.password:
            return
        self.retried(self._credentials.upload_token)

        job_context = self.outgoing.job_context
        can_sign = can_request_id_tokens() or "SIGSTORE_ID_TOKEN" in os.environ
        if not (self.outgoing.publishing.table.attestations and can_sign):
            return
        if not find_spec("pypi_attestations"):
            job_context.warn("no attestations are made: install wheelkiln[attestations]")
            return
        for path in paths:
            # An attestation names the run that made it, and PyPI wants that to be the uploader.
            _attestation(path).unlink(missing_ok=True)
        argv = [sys.executable, "-P", "-m", "pypi_attestations", "sign", *map(str, paths)]
        process.run(argv, job_context.log, "signing the attestations", timeout=self._timeout)
        self._attests = True

    def send(self, path: Path) -> None:
        argv = [sys.executable, "-P", "-m", f"{__package__}.twine_upload", self.url, path.name]
        if self._attests:
            argv.append(_attestation(path).name)
        self._wait_out_pause()
        finished = process.run(
            argv,
            self.outgoing.job_context.log,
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

    def _list(self, project: str) -> list[RemoteFile]:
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
            for file in self._index.files(project)
            if (identity := identify(file.filename))
        ]

    @cached_property
    def _index(self) -> SimpleIndex:
        """The simple API: at `index-url`, or else at a guess from `repository-url`."""
        fix = f"Check the credentials and {self.settings.where}.index-url."
        request = partial(self._request, verify=self._credentials.certificates or True)
        index_at = partial(SimpleIndex, request=request, fix=fix, takes_uploads=True)

        root = self.url.rstrip("/").removesuffix("/legacy")
        if self.settings.table.index_url:
            return index_at(self.settings.table.index_url)
        if self._credentials.is_pypi:
            return index_at(root.replace("://upload.", "://") + "/simple")

        guesses = [f"{root}/simple"]
        if urlsplit(root).path.count("/") >= 2:  # devpi's /USER/INDEX
            guesses.insert(0, f"{root}/+simple")
        for index in map(index_at, guesses):
            # A wrong guess would pass for an empty index.
            if index.has_front_page():
                return index
        raise WheelkilnError(
            f"{self.url} has no simple API at /simple/ or /+simple/, or shows a sign-in page "
            f"there. Set {self.settings.where}.index-url, or check the credentials."
        )


def _attestation(path: Path) -> Path:
    return path.with_name(f"{path.name}.publish.attestation")
