"""Downloads and unpacks a release's sdist, without running any of its code."""

import hashlib
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from wheelkiln.config.sources import Release
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import Indexes, bare_url
from wheelkiln.system import process

if sys.version_info >= (3, 12) or TYPE_CHECKING:
    import tarfile
else:
    from backports import tarfile

if TYPE_CHECKING:
    from wheelkiln.system.http import HttpClient

_ADVICE = "Check the index's URL and credentials, and the proxy."


class _ListedSdist(NamedTuple):
    """An sdist in a `find-links` folder or on an index."""

    version: Version
    filename: str
    save: Callable[[Path], object]
    is_yanked: bool = False


def download_sdist(release: Release, indexes: Indexes, folder: Path) -> None:
    """Save a release's sdist in `folder`, from the first `find-links` or index that has it."""
    try:
        version = Version(release.version)
    except InvalidVersion:
        raise WheelkilnError(f"{release.version!r} is not a version of {release.name}.") from None
    others = set()
    for sdist in _listed_sdists(release.name, indexes):
        if sdist.version == version:
            sdist.save(folder / sdist.filename)
            return
        others.add(sdist.version)
    newest = ", ".join(map(str, sorted(others)[-5:])) or "none"
    raise WheelkilnError(
        f"the index has no sdist of {release.name} {release.version} (its newest: {newest}). "
        'Choose another version, or build from "git+URL@ref".'
    )


def newest_sdist(name: str, indexes: Indexes) -> Version:
    """Return a project's newest version that has an sdist. A pre-release is the last resort."""
    versions = [sdist.version for sdist in _listed_sdists(name, indexes) if not sdist.is_yanked]
    if not versions:
        raise WheelkilnError(
            f'the index has no sdist of {name}. Check the name, or build from "git+URL@ref".'
        )
    return max(versions, key=lambda version: (not version.is_prerelease, version))


def _listed_sdists(name: str, indexes: Indexes) -> Iterator[_ListedSdist]:
    """Yield a project's sdists. An index is asked only once the earlier ones are used up."""
    from wheelkiln.indexes.project_page import PAGE_HEADERS, read_project_page

    for links in filter(Path.is_dir, map(Path, indexes.find_links)):
        for file in links.iterdir():
            if version := _version_of(file.name, name):
                yield _ListedSdist(version, file.name, partial(shutil.copyfile, file))
    for index in map(bare_url, filter(None, [*indexes.extra, indexes.default])):
        url = re.sub(r"(?<=://)[^/]*@", "", index).rstrip("/")
        client = index_client(index, indexes)
        with _reading(index):
            page_url = f"{url}/{canonicalize_name(name)}/"
            response = client.request("GET", page_url, headers=PAGE_HEADERS)
            if response.status_code == HTTPStatus.NOT_FOUND:
                continue
            response.raise_for_status()
            packages = read_project_page(response, name, _ADVICE)
        for package in packages:
            if version := _version_of(package.filename, name):
                save = partial(_save, client, package.url, package.digests.get("sha256"))
                filename = Path(package.filename).name
                yield _ListedSdist(version, filename, _reading(index)(save), package.is_yanked)


@contextmanager
def _reading(index: str) -> Iterator[None]:
    """Turn a failed request into an error that names the index."""
    import requests

    from wheelkiln.system.http import describe_failure

    try:
        yield
    except requests.RequestException as error:
        problem = describe_failure(error)
        raise WheelkilnError(f"{index} can't be read: {problem}. {_ADVICE}") from None


def _version_of(filename: str, project: str) -> Version | None:
    """Return the version in a file name, or None unless it is an sdist of this project."""
    try:
        name, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return version if name == canonicalize_name(project) else None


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
