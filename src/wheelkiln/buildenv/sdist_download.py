"""Downloads and unpacks a release's sdist, without running any of its code."""

import hashlib
import re
import sys
import zipfile
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from wheelkiln.config.sources import Release
from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.indexes import Indexes, bare_url
from wheelkiln.system import process

if sys.version_info >= (3, 12) or TYPE_CHECKING:
    import tarfile
else:
    from backports import tarfile

if TYPE_CHECKING:
    from wheelkiln.system.http import HttpClient

_ADVICE = "Check the index's URL and credentials, and the proxy."


def download_sdist(release: Release, indexes: Indexes, folder: Path) -> None:
    """Save a release's sdist in `folder`, from the first `find-links` or index that has it."""
    import requests

    from wheelkiln.system.http import describe_failure

    from .project_page import PAGE_HEADERS, read_project_page

    try:
        version = Version(release.version)
    except InvalidVersion:
        raise WheelkilnError(f"{release.version!r} is not a version of {release.name}.") from None
    for links in filter(Path.is_dir, map(Path, indexes.find_links)):
        for file in links.iterdir():
            if _version_of(file.name, release) == version:
                (folder / file.name).write_bytes(file.read_bytes())
                return
    others = set()
    for index in map(bare_url, filter(None, [*indexes.extra, indexes.default])):
        url = re.sub(r"(?<=://)[^/]*@", "", index).rstrip("/")
        client = index_client(index, indexes)
        try:
            page_url = f"{url}/{canonicalize_name(release.name)}/"
            response = client.request("GET", page_url, headers=PAGE_HEADERS)
            if response.status_code == HTTPStatus.NOT_FOUND:
                continue
            response.raise_for_status()
            for package in read_project_page(response, release.name, _ADVICE):
                found = _version_of(package.filename, release)
                if found == version:
                    file = folder / Path(package.filename).name
                    _save(client, package.url, package.digests.get("sha256"), file)
                    return
                others |= {found} if found else set()
        except requests.RequestException as error:
            problem = describe_failure(error)
            raise WheelkilnError(f"{index} can't be read: {problem}. {_ADVICE}") from None
    newest = ", ".join(map(str, sorted(others)[-5:])) or "none"
    raise WheelkilnError(
        f"the index has no sdist of {release.name} {release.version} (its newest: {newest}). "
        'Choose another version, or build from "git+URL@ref".'
    )


def _version_of(filename: str, release: Release) -> Version | None:
    """Return the version in a file name, or None unless it is an sdist of this project."""
    try:
        name, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return version if name == canonicalize_name(release.name) else None


def index_client(index: str, indexes: Indexes) -> "HttpClient":
    """Return a client with the index's credentials and certificates."""
    import requests

    from wheelkiln.system.http import HttpClient

    parts = urlsplit(index)

    def authorise(request: requests.PreparedRequest) -> requests.PreparedRequest:
        # An index may keep its files on a host that must not learn its password.
        if urlsplit(request.url or "").netloc == parts.netloc.rpartition("@")[2]:
            request.prepare_auth((unquote(parts.username or ""), unquote(parts.password or "")))
        return request

    client = HttpClient()
    session = client.session
    session.auth = authorise if parts.username else None
    insecure = {parts.hostname, parts.netloc.rpartition("@")[2]} & set(indexes.insecure_hosts)
    session.verify = False if insecure else indexes.certificates or True
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=2))
    return client


def _save(client: "HttpClient", url: str, sha256: str | None, file: Path) -> None:
    """Download a file, and check it against the index's hash."""
    digest = hashlib.sha256()
    with file.open("wb") as output:

        def write(block: bytes) -> None:
            digest.update(block)
            output.write(block)

        client.request("GET", url, sink=write).raise_for_status()
    if sha256 and digest.hexdigest() != sha256:
        raise WheelkilnError(
            f"{file.name} doesn't match the index's hash. Run again, or check the mirror."
        )


def unpack_sdist(archive: Path, folder: Path) -> None:
    """Unpack a tar or zip archive into `folder`."""
    try:
        if zipfile.is_zipfile(archive) and archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, _until_cancelled(tar), filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise WheelkilnError(f"{archive.name} is not a sound sdist: {reason}.") from None


def _until_cancelled(tar: "tarfile.TarFile") -> Iterator["tarfile.TarInfo"]:
    for member in tar:
        process.check_cancelled()
        yield member
