"""Reads which Linux wheels a simple index has of a package, and what one of them requires."""

import io
import re
import zipfile
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple

import requests
from packaging.metadata import parse_email
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.project_page import PAGE_HEADERS, read_project_page
from wheelkiln.indexes.settings import Indexes, bare_url
from wheelkiln.sources.sdist_download import index_client
from wheelkiln.system.http import HttpClient, describe_failure

_ADVICE = "Check the index's URL and credentials, and the proxy."
# An index in an S3 bucket, as PyTorch's is, refuses a page that it lacks.
_ABSENT = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
_TAG = re.compile(r"cp3\d+-cp3(\d+t?)m?-(?:many)?linux\w*?_(x86_64|aarch64)")
_BLOCK = 1 << 20


class ListedWheel(NamedTuple):
    """A wheel for CPython on Linux that an index lists."""

    version: Version
    python: str
    platform: str
    url: str


class SimpleIndex:
    """One index, reached with the machine's credentials and certificates."""

    def __init__(self, url: str, indexes: Indexes) -> None:
        self.url = re.sub(r"(?<=://)[^/]*@", "", bare_url(url)).rstrip("/")
        self._client = index_client(bare_url(url), indexes)

    def wheels(self, package: str) -> list[ListedWheel]:
        """Return a package's wheels, without the yanked ones."""
        try:
            response = self._client.request("GET", f"{self.url}/{package}/", headers=PAGE_HEADERS)
            if response.status_code in _ABSENT:
                return []
            response.raise_for_status()
        except requests.RequestException as error:
            raise self._unreadable(error) from None
        wheels = []
        for file in read_project_page(response, package, _ADVICE):
            with suppress(ValueError):
                _, version, _, tags = parse_wheel_filename(file.filename)
                found = next(filter(None, (_TAG.fullmatch(str(tag)) for tag in tags)), None)
                if found and not file.is_yanked:
                    wheels.append(ListedWheel(version, f"3.{found[1]}", found[2], file.url))
        return wheels

    def requirements(self, wheel: ListedWheel) -> list[str]:
        """Return a wheel's `Requires-Dist`, from the file beside it or else from the wheel."""
        url = wheel.url.partition("#")[0]
        try:
            beside = self._client.request("GET", f"{url}.metadata")
            is_there = beside.ok and beside.content.startswith(b"Metadata-Version")
            metadata = beside.content if is_there else self._metadata_in(url)
        except (requests.RequestException, zipfile.BadZipFile, StopIteration) as error:
            raise self._unreadable(error) from None
        return parse_email(metadata)[0].get("requires_dist", [])

    def _metadata_in(self, url: str) -> bytes:
        with zipfile.ZipFile(io.BufferedReader(_RangedFile(self._client, url), _BLOCK)) as wheel:
            names = (n for n in wheel.namelist() if re.fullmatch(r"[^/]+-info/METADATA", n))
            return wheel.read(next(names))

    def _unreadable(self, error: Exception) -> WheelkilnError:
        return WheelkilnError(f"{self.url} can't be read: {describe_failure(error)}. {_ADVICE}")


class _RangedFile(io.RawIOBase):
    """A file on a server, read by ranges. A server that knows no ranges sends all of it, once."""

    def __init__(self, client: HttpClient, url: str) -> None:
        self._client = client
        self._url = url
        self._position = 0
        self._whole = io.BytesIO()
        first = client.request("GET", url, headers={"Range": "bytes=0-0"}, sink=self._whole.write)
        first.raise_for_status()
        total = first.headers.get("Content-Range", "").rpartition("/")[2]
        self._has_ranges = total.isdecimal()
        self._size = int(total) if self._has_ranges else self._whole.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, min(self._position + len(buffer), self._size)
        data = self._fetch(start, end) if start < end else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, start: int, end: int) -> bytes:
        if not self._has_ranges:
            return bytes(self._whole.getbuffer()[start:end])
        headers = {"Range": f"bytes={start}-{end - 1}"}
        response = self._client.request("GET", self._url, headers=headers)
        response.raise_for_status()
        return response.content[: end - start]
