"""Uploads files as the assets of a GitHub Release, through GitHub's REST API."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import requests
from packaging.version import InvalidVersion, Version

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.jobs.publish.settings import TargetSettings
from wheelkiln.repo.git import git_line
from wheelkiln.system.http import MOST_PAGES
from wheelkiln.system.log import hide
from wheelkiln.wheels.filenames import identify

from .base import DuplicateFile, OutgoingRelease, PublishTarget, RemoteFile

T = TypeVar("T")

_DRAFT_MARK = "<!-- wheelkiln publishes this release once every file is here -->"
_MOST_ASSETS = 1000
_RATE_LIMIT_PAUSE = 60
_CHECK_TOKEN = "Check the repository, and the token's `contents: write`."


class _ApiRelease(msgspec.Struct):
    tag_name: str
    url: str
    assets_url: str
    upload_url: str
    draft: bool = False
    immutable: bool | None = None
    body: str | None = None

    @property
    def is_our_draft(self) -> bool:
        return self.draft and _DRAFT_MARK in (self.body or "")


class _ApiAsset(msgspec.Struct):
    name: str
    url: str
    state: str
    size: int
    digest: str | None = None

    @property
    def sha256(self) -> str | None:
        algorithm, _, digest = (self.digest or "").partition(":")
        return digest if algorithm == "sha256" else None


def release_tag(template: str, version: str | None, pushed_tag: str) -> str:
    """Return a release's tag. One that started the run may spell the version in its own way."""
    if pushed_tag and "{version}" in template:
        return pushed_tag
    return template.format(version=version)


class GitHubRelease(PublishTarget):
    """One release of a repository. A new one stays a draft until it has every file.

    A published release may be immutable. A workflow's token may make only 1,000 requests an hour,
    so a file that arrives at the first attempt costs one request.
    """

    def __init__(self, settings: TargetSettings, outgoing: OutgoingRelease) -> None:
        super().__init__(settings, outgoing)
        env, table = os.environ, settings.table
        own = env.get("GITHUB_REPOSITORY") or _origin_repository(outgoing.project.root)
        repository = table.github_repository or own
        if not repository:
            raise WheelkilnError(
                f"git's origin is not on GitHub. Set {settings.where}.github-repository."
            )
        self.url = f"{env.get('GITHUB_API_URL') or 'https://api.github.com'}/repos/{repository}"
        self._is_own_repository = repository.lower() == own.lower()
        self._tag = release_tag(table.github_release, outgoing.version, outgoing.tag)
        self._release: _ApiRelease | None = None
        self._assets: list[_ApiAsset] = []
        self._attempted: set[str] = set()
        self._variables = (
            [table.password_env] if table.password_env else ["GITHUB_TOKEN", "GH_TOKEN"]
        )
        self._token = next(filter(None, map(env.get, self._variables)), "").strip()
        hide(self._token)
        self._http.session.auth = self._authorise
        self._http.session.headers["Accept"] = "application/vnd.github+json"

    def check_credentials(self) -> None:
        if not self._token:
            raise WheelkilnError(
                f"there is no token for {self.url}. Set {self._variables[0]} to one that has "
                "`contents: write`."
            )
        commit = self.outgoing.commit
        needs_commit = not self.retried(self._find_release) and self._is_own_repository
        if needs_commit and not self.retried(lambda: self._exists(f"commits/{commit}")):
            raise WheelkilnError(f"GitHub lacks the commit {commit}. Push it.")

    def check_room(self, count: int) -> None:
        fix = f"Choose another tag in {self.settings.where}.github-release"
        if self._release and self._release.immutable:
            raise WheelkilnError(f"the release {self._tag} is immutable, and takes no file. {fix}.")
        total = count + len([asset for asset in self._assets if asset.state == "uploaded"])
        if total > _MOST_ASSETS:
            raise WheelkilnError(
                f"the release {self._tag} would have {total:,} assets, and GitHub allows "
                f"{_MOST_ASSETS:,}. {fix}, or split its wheels between several targets."
            )

    def prepare(self, paths: Sequence[Path]) -> None:
        # Only creating the draft shows whether this token may release this commit.
        self.retried(self._find_or_create_release)

    def send(self, path: Path) -> None:
        release = self._find_or_create_release()
        if path.name in self._attempted:
            self._read_assets(release)
        self._attempted.add(path.name)
        for asset in self._assets:
            # A failed upload leaves an incomplete asset that blocks its file name.
            if asset.name == path.name and asset.state != "uploaded":
                self._call("DELETE", asset.url)
        url = f"{release.upload_url.partition('{')[0]}?name={quote(path.name, safe='')}"
        headers = {"Content-Type": "application/octet-stream"}
        seconds = self.outgoing.publishing.timeout
        with path.open("rb") as file:
            self._call("POST", url, data=file, headers=headers, seconds=seconds)

    def finish(self) -> None:
        # Someone may have written the release's notes during the upload.
        release = self.retried(lambda: self._find_release(refresh=True))
        if release and release.is_our_draft:
            body = (release.body or "").replace(_DRAFT_MARK, "")
            # An edit without `tag_name` may drop a draft's tag.
            fields = {"tag_name": self._tag, "draft": False, "body": body}
            self.retried(lambda: self._save_release("PATCH", release.url, fields))

    def is_unfinished(self) -> bool:
        release = self.retried(self._find_release)
        return release is not None and release.is_our_draft

    def released_versions(self, project: str) -> set[Version]:
        before, field, after = self.settings.table.github_release.partition("{version}")
        if not field:
            return super().released_versions(project)
        pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
        versions = set()
        for release in self.retried(lambda: list(self._releases())):
            if not release.draft and (match := pattern.fullmatch(release.tag_name)):
                with suppress(InvalidVersion):
                    versions.add(Version(match[1]))
        return versions

    def _list(self, project: str) -> list[RemoteFile]:
        if release := self._find_release():
            self._read_assets(release)
        return [
            RemoteFile(asset.name, identity, asset.url, asset.sha256, asset.size)
            for asset in self._assets
            if asset.state == "uploaded"
            and (identity := identify(asset.name))
            and identity.project == project
        ]

    def _read_assets(self, release: _ApiRelease) -> None:
        self._assets = list(self._pages(release.assets_url, list[_ApiAsset]))

    def _asked_pause(self, response: requests.Response) -> float:
        if seconds := super()._asked_pause(response):
            return seconds
        if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
            return 0
        reset = response.headers.get("X-RateLimit-Reset", "")
        if response.headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            return max(float(reset) - time.time(), 0) + 1
        return _RATE_LIMIT_PAUSE if "rate limit" in response.text else 0

    def _find_release(self, *, refresh: bool = False) -> _ApiRelease | None:
        """Return our release, if it exists. Once found, it is read again only with `refresh`."""
        if refresh or not self._release:
            # Asking by tag would miss a draft, and the list may be late to show a new one.
            matches = (release for release in self._releases() if release.tag_name == self._tag)
            self._release = next(matches, self._release)
        return self._release

    def _find_or_create_release(self) -> _ApiRelease:
        if release := self._find_release():
            return release
        version = self.outgoing.version
        fields = {"tag_name": self._tag, "name": self._tag, "body": _DRAFT_MARK, "draft": True}
        fields["prerelease"] = bool(version and Version(version).is_prerelease)
        # An existing tag needs no commit, and naming one may make GitHub refuse the token.
        if self._is_own_repository and not self._exists(f"git/ref/tags/{quote(self._tag)}"):
            fields["target_commitish"] = self.outgoing.commit
        return self._save_release("POST", f"{self.url}/releases", fields)

    def _save_release(self, method: str, url: str, fields: dict[str, Any]) -> _ApiRelease:
        """Create or edit our release, and return it."""
        response = self._request(method, url, json=fields)
        fix = _CHECK_TOKEN
        is_refused = response.status_code in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        if is_refused and self._is_own_repository:
            commit = self.outgoing.commit
            fix += (
                " Also, a workflow's GITHUB_TOKEN can't release a commit whose .github/workflows "
                "differ from the default branch's. Delete any draft and push the tag yourself "
                f"(`git push origin {commit}:refs/tags/{self._tag}`), or use a token with "
                "`workflows: write`."
            )
        self._release = _decode(_checked(response, fix), _ApiRelease)
        return self._release

    def _exists(self, path: str) -> bool:
        return self._request("GET", f"{self.url}/{path}").ok

    def _releases(self) -> Iterator[_ApiRelease]:
        return self._pages(f"{self.url}/releases", list[_ApiRelease])

    def _pages(self, url: str, kind: type[list[T]]) -> Iterator[T]:
        """Yield the items of a listing, and request each page only when it is reached."""
        page = f"{url}?per_page=100"
        for _ in range(MOST_PAGES):
            response = self._call("GET", page)
            yield from _decode(response, kind)
            if not (page := response.links.get("next", {}).get("url", "")):
                return
        raise WheelkilnError(f"{url} has over {MOST_PAGES:,} pages. Check GITHUB_API_URL.")

    def _call(self, method: str, url: str, **options: Any) -> requests.Response:
        return _checked(self._request(method, url, **options), _CHECK_TOKEN)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _checked(response: requests.Response, fix: str) -> requests.Response:
    """Return a successful response. For any other, raise with `fix` as the advice."""
    if response.ok:
        return response
    message = f"{_without_query(response)} answers {response.status_code}: {response.text[:300]}"
    if "already_exists" in response.text:
        raise DuplicateFile(message)
    raise WheelkilnError(f"{message}\n{fix}")


def _decode(response: requests.Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.content, type=kind)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise TransientError(
            f"{_without_query(response)} doesn't answer as GitHub's API does: it may be a sign-in "
            "page, or a proxy's. Check GITHUB_API_URL and the proxy."
        ) from None


def _without_query(response: requests.Response) -> str:
    return response.url.partition("?")[0]


def _origin_repository(root: Path) -> str:
    """Return `owner/name` of git's `origin`, or nothing if that is not on GitHub."""
    url = git_line(root, "remote", "get-url", "origin") or ""
    match = re.search(r"github\.com[:/]([\w-]+/[\w.-]+?)(?:\.git)?/?$", url)
    return match[1] if match else ""
