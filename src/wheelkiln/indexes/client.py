"""Reads a package index through its simple API, and never takes a sign-in page for one.

pypi-simple parses the pages. Its own requests have no deadline, so they are made here.
https://packaging.python.org/en/latest/specifications/simple-repository-api/
"""

import hashlib
import io
import re
import zipfile
from collections.abc import Callable, Container
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urljoin, urlsplit

import pypi_simple
import requests
from bs4 import BeautifulSoup
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name
from pypi_simple import DistributionPackage

from wheelkiln.errors import TransientError, WheelkilnError
from wheelkiln.system.http import HttpClient, describe_failure, login_for

from .settings import Indexes, bare_url

_PAGE_HEADERS = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED, "Cache-Control": "max-age=0"}
_MOST_REDIRECTS = 10
_RANGE_BYTES = 1 << 20
# These are CSS selectors, in which `i` ignores case.
_PASSWORD_FIELD = 'input[type="password" i]'
_VERSION_TAG = 'meta[name="pypi:repository-version" i], meta[name="api-version" i]'
_LEADS_ELSEWHERE = 'a, form, iframe, script, [http-equiv="refresh" i]'
_LISTING_TITLE = re.compile(r"links for|simple index|index of /|directory listing", re.I)


def open_index(location: str, indexes: Indexes) -> "SimpleIndex":
    """Return one of the machine's indexes, with the login in its URL and its certificates."""
    parts = urlsplit(bare_url(location))
    host = parts.netloc.rpartition("@")[2]
    url = parts._replace(netloc=host).geturl()

    client = HttpClient()
    if parts.username:
        client.session.auth = login_for(url, unquote(parts.username), unquote(parts.password or ""))
    for scheme in ("http://", "https://"):
        client.session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=2))

    is_insecure = host in indexes.insecure_hosts or parts.hostname in indexes.insecure_hosts
    # REQUESTS_CA_BUNDLE would win over the session's setting, but not over a request's.
    request = partial(client.request, verify=False if is_insecure else indexes.certificates or True)
    return SimpleIndex(url, request, "Check the index's URL and credentials, and the proxy.")


class SimpleIndex:
    """One index. `request` is called like `HttpClient.request`, and each error ends with `fix`.

    An index that `takes_uploads` must speak for itself, so no redirect to another host is followed.
    """

    def __init__(
        self,
        url: str,
        request: Callable[..., requests.Response],
        fix: str,
        *,
        takes_uploads: bool = False,
    ) -> None:
        self._url = url.rstrip("/")
        self._request = request
        self._fix = fix
        self._takes_uploads = takes_uploads

    def has_front_page(self) -> bool:
        """Return whether the index's own URL has a page that asks for no password."""
        page = self._page(f"{self._url}/", [HTTPStatus.NOT_FOUND])
        return page.status_code == HTTPStatus.OK and not _html(page).select(_PASSWORD_FIELD)

    def files(
        self, project: str, absent: Container[int] = (HTTPStatus.NOT_FOUND,)
    ) -> list[DistributionPackage]:
        """Return a project's files. With a status in `absent`, the index says that it has none."""
        project = canonicalize_name(project)
        response = self._page(f"{self._url}/{project}/", absent)
        if response.status_code == HTTPStatus.OK:
            return self._parse(response, project)

        # pypiserver redirects to PyPI's page for a project that it lacks. A redirect to any other
        # page says nothing about the project.
        last = urlsplit(_destination(response))
        if self._takes_uploads and canonicalize_name(Path(last.path).name) != project:
            raise WheelkilnError(
                f"{self._url}/{project}/ redirects to {last.netloc}{last.path}, which may be a "
                f"sign-in page. {self._fix}"
            )
        return []

    def download(self, file: DistributionPackage, path: Path) -> None:
        """Save a file at `path`, and check it against the index's hash."""
        with path.open("w+b") as output:
            self._fetch(file.url, sink=output.write)
            output.seek(0)
            sha256 = hashlib.file_digest(output, "sha256").hexdigest()
        if (listed := file.digests.get("sha256")) and listed != sha256:
            raise WheelkilnError(
                f"{path.name} doesn't match the index's hash. Run again, or check the mirror."
            )

    def requirements(self, wheel_url: str) -> list[str]:
        """Return a wheel's `Requires-Dist`, from the file beside it or else from the wheel."""
        beside = self._get(f"{wheel_url}.metadata")
        is_there = beside.ok and beside.content.startswith(b"Metadata-Version")
        metadata = beside.content if is_there else self._metadata_in(wheel_url)
        return parse_email(metadata)[0].get("requires_dist", [])

    def _metadata_in(self, wheel_url: str) -> bytes:
        # A server that knows no ranges answers this with the whole file.
        file: IO[bytes] = io.BytesIO()
        first = self._fetch(wheel_url, headers={"Range": "bytes=0-0"}, sink=file.write)
        size = first.headers.get("Content-Range", "").rpartition("/")[2]
        if size.isdecimal():
            ranged = _RangedFile(partial(self._fetch, wheel_url), int(size))
            file = io.BufferedReader(ranged, _RANGE_BYTES)

        try:
            with zipfile.ZipFile(file) as wheel:
                is_metadata = re.compile(r"[^/]+-info/METADATA").fullmatch
                return wheel.read(next(filter(is_metadata, wheel.namelist())))
        except (zipfile.BadZipFile, StopIteration):
            raise self._unreadable(wheel_url, "it is damaged, or has no metadata") from None

    def _page(self, url: str, absent: Container[int]) -> requests.Response:
        """Return a page, an answer in `absent`, or a redirect that must not be followed."""
        for _ in range(_MOST_REDIRECTS):
            response = self._get(url, headers=_PAGE_HEADERS, allow_redirects=False)
            if response.status_code == HTTPStatus.OK or response.status_code in absent:
                return response
            if not response.is_redirect:
                break
            url = _destination(response)
            if self._takes_uploads and urlsplit(url).hostname != urlsplit(self._url).hostname:
                return response
        raise self._unreadable(url, f"{response.status_code} {response.reason}")

    def _parse(self, response: requests.Response, project: str) -> list[DistributionPackage]:
        """Return the files that a page lists. Raise if it is some other kind of page."""
        # A sign-in page's query may hold a session's secret.
        problem = f"{response.url.partition('?')[0]} is no page of a simple index"
        try:
            page = pypi_simple.ProjectPage.from_response(response, project)
        except (ValueError, pypi_simple.UnsupportedRepoVersionError):
            raise TransientError(f"{problem}. {self._fix}") from None

        lists_files = any(canonicalize_name(f.project or "") == project for f in page.packages)
        if lists_files or page.repository_version or _is_empty_listing(_html(response), project):
            return page.packages
        raise WheelkilnError(f"{problem}: it may be a sign-in page, or a proxy's. {self._fix}")

    def _fetch(self, url: str, **options: Any) -> requests.Response:
        """Return a successful response, or raise."""
        response = self._get(url, **options)
        if not response.ok:
            raise self._unreadable(url, f"{response.status_code} {response.reason}")
        return response

    def _get(self, url: str, **options: Any) -> requests.Response:
        try:
            return self._request("GET", url, **options)
        except requests.RequestException as error:
            raise self._unreadable(url, describe_failure(error)) from None

    def _unreadable(self, url: str, problem: str) -> WheelkilnError:
        return WheelkilnError(f"{url.partition('?')[0]} can't be read: {problem}. {self._fix}")


def _destination(response: requests.Response) -> str:
    """Return the URL that a response redirects to, or else its own."""
    return urljoin(response.url, response.headers.get("Location", ""))


def _html(response: requests.Response) -> BeautifulSoup:
    return BeautifulSoup(response.text, "html.parser")


def _is_empty_listing(page: BeautifulSoup, project: str) -> bool:
    """Return whether a page with none of the project's files is an index's page all the same.

    Any HTML parses as a simple page, so it must say what it is, or say nothing at all.
    """
    if page.select(_PASSWORD_FIELD):
        return False
    texts = list(page.stripped_strings)
    if page.select(_VERSION_TAG) or any(map(_LISTING_TITLE.search, texts)):
        return True
    return not page.select(_LEADS_ELSEWHERE) and all(canonicalize_name(t) == project for t in texts)


class _RangedFile(io.RawIOBase):
    """A file on a server, of which only the ranges that are read are downloaded."""

    def __init__(self, fetch: Callable[..., requests.Response], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        if start >= end:
            return 0
        data = self._fetch(headers={"Range": f"bytes={start}-{end - 1}"}).content[: end - start]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
