"""A GitHub Release's assets, through GitHub's REST API."""

import os
import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import requests

from wheelkiln.artifacts.filenames import identify
from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.publish.settings import PublishSettings, TargetSettings
from wheelkiln.repo.git import git_line
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system.log import hide

from .base import DuplicateFile, PublishTarget, RemoteFile

_DRAFT_MARK = "<!-- wheelkiln publishes this release once every file is here -->"


class ReleaseTag(NamedTuple):
    """What the release is of."""

    tag: str
    commit: str
    prerelease: bool


class GitHubRelease(PublishTarget):
    """A new release stays a draft until it is whole: a published one may be immutable."""

    def __init__(
        self,
        target: TargetSettings,
        publishing: PublishSettings,
        job_context: JobContext,
        root: Path,
        subject: ReleaseTag,
    ) -> None:
        super().__init__(target, publishing, job_context)
        env, table = os.environ, target.table
        own = env.get("GITHUB_REPOSITORY") or _origin(root)
        repository = table.github_repository or own
        if not repository:
            raise WheelkilnError(
                f"git's origin is not on GitHub. Set {target.where}.github-repository."
            )
        self._subject = subject
        self._created: Any = None
        self._is_own = repository.lower() == own.lower()
        self.url = f"{env.get('GITHUB_API_URL') or 'https://api.github.com'}/repos/{repository}"
        self._variables = (
            [table.password_env] if table.password_env else ["GITHUB_TOKEN", "GH_TOKEN"]
        )
        self._token = next(filter(None, map(env.get, self._variables)), "").strip()
        hide(self._token)
        self._session.auth = self._authorise
        self._session.headers["Accept"] = "application/vnd.github+json"

    def check_credentials(self) -> None:
        if not self._token:
            raise WheelkilnError(
                f"there is no token for {self.url}. Set {self._variables[0]} to one that has "
                "`contents: write`."
            )
        release = self.retried(self._release)
        if not release and self._is_own:
            commit = f"{self.url}/commits/{self._subject.commit}"
            if not self.retried(lambda: self._request("GET", commit)).ok:
                raise WheelkilnError(f"GitHub lacks the commit {self._subject.commit}. Push it.")

    def prepare(self, paths: Sequence[Path]) -> None:
        if (self.retried(self._release) or {}).get("immutable"):
            raise WheelkilnError(
                f"the release {self._subject.tag} is immutable, and takes no {paths[0].name}. "
                f"Choose another tag in {self.settings.where}.github-release."
            )

    def send(self, path: Path) -> None:
        release = self._release() or self._create()
        for asset in self._assets(release):
            # A failed upload leaves an incomplete asset that blocks its file name.
            if asset["name"] == path.name and asset["state"] != "uploaded":
                self._call("DELETE", asset["url"])
        url = f"{release['upload_url'].partition('{')[0]}?name={quote(path.name, safe='')}"
        with path.open("rb") as file:
            headers = {"Content-Type": "application/octet-stream"}
            self._call("POST", url, data=file, headers=headers, timeout=self._timeout)

    def finish(self) -> None:
        release = self.retried(self._release)
        if release and release["draft"] and _DRAFT_MARK in (release.get("body") or ""):
            body = release["body"].replace(_DRAFT_MARK, "")
            self.retried(
                lambda: self._call("PATCH", release["url"], json={"draft": False, "body": body})
            )

    def _list(self, project: str) -> list[RemoteFile]:
        release = self._release()
        return [
            RemoteFile(asset["name"], identity, asset["url"], _sha256(asset), asset["size"])
            for asset in (self._assets(release) if release else [])
            if asset["state"] == "uploaded"
            and (identity := identify(asset["name"]))
            and identity.project == project
        ]

    def _release(self) -> Any:
        """Asking by tag would miss a draft, and the list may be late to show a new one."""
        releases = self._pages(f"{self.url}/releases")
        return next((r for r in releases if r["tag_name"] == self._subject.tag), self._created)

    def _create(self) -> Any:
        tag, commit, prerelease = self._subject
        fields = {"tag_name": tag, "name": tag, "body": _DRAFT_MARK}
        fields |= {"target_commitish": commit} if self._is_own else {}
        flags = {"draft": True, "prerelease": prerelease}
        self._created = _json(self._call("POST", f"{self.url}/releases", json=fields | flags))
        return self._created

    def _assets(self, release: Any) -> list[Any]:
        return list(self._pages(release["assets_url"]))

    def _pages(self, url: str) -> Iterator[Any]:
        following: str | None = f"{url}?per_page=100"
        while following:
            response = self._call("GET", following)
            yield from _json(response)
            following = response.links.get("next", {}).get("url")

    def _call(self, method: str, url: str, **options: Any) -> requests.Response:
        response = self._request(method, url, **options)
        if response.ok:
            return response
        message = f"{url} answers {response.status_code}: {response.text[:300]}"
        if "already_exists" in response.text:
            raise DuplicateFile(message)
        if response.status_code == HTTPStatus.FORBIDDEN and "rate limit" in response.text:
            raise TransientError(message)
        raise WheelkilnError(f"{message}\nCheck the repository, and the token's `contents: write`.")

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _json(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise TransientError(f"{response.url} answers with something other than JSON") from None


def _sha256(asset: Any) -> str | None:
    algorithm, _, digest = (asset.get("digest") or "").partition(":")
    return digest if algorithm == "sha256" else None


def _origin(root: Path) -> str:
    url = git_line(root, "remote", "get-url", "origin") or ""
    match = re.search(r"github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?$", url)
    return match[1] if match else ""
