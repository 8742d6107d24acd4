"""Downloads and unpacks a release's sdist, without running any of its code."""

import shutil
import sys
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import InvalidVersion, Version

from wheelkiln.config.sources import Release
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import Indexes
from wheelkiln.system import process

if sys.version_info >= (3, 12) or TYPE_CHECKING:
    import tarfile
else:
    from backports import tarfile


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
    # Late, since unpacking a local sdist needs no requests.
    from wheelkiln.indexes.client import open_index

    for links in filter(Path.is_dir, map(Path, indexes.find_links)):
        for file in links.iterdir():
            if version := _version_of(file.name, name):
                yield _ListedSdist(version, file.name, partial(shutil.copyfile, file))

    for location in filter(None, [*indexes.extra, indexes.default]):
        index = open_index(location, indexes)
        for package in index.files(name):
            if version := _version_of(package.filename, name):
                save = partial(index.download, package)
                yield _ListedSdist(version, Path(package.filename).name, save, package.is_yanked)


def _version_of(filename: str, project: str) -> Version | None:
    """Return the version in a file name, or None unless it is an sdist of this project."""
    try:
        name, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return version if name == canonicalize_name(project) else None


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
