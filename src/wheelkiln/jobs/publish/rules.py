"""Finds what a target would refuse, before anything is sent."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process
from wheelkiln.system.log import Log
from wheelkiln.system.units import size
from wheelkiln.wheels.contents import debug_information_size, lfs_pointers
from wheelkiln.wheels.filenames import name_in_files, read_metadata
from wheelkiln.wheels.manifest import FolderOrigin

from .bundle import Bundle, BundleFile
from .pypi_rules import pypi_problems
from .settings import TargetSettings
from .targets.base import RemoteFile

_NAMES_SHOWN = 10
_OPEN_FOR = timedelta(days=14)


def check_files(bundle: Bundle, folder: Path, targets: Sequence[TargetSettings], log: Log) -> None:
    """Raise an error that lists each file that a target would refuse. No request is made."""
    problems = [
        f"{file.file}: {problem}"
        for file in bundle.files
        if (its_targets := [t for t in targets if file.file in bundle.targets[t.name].files])
        for problem in _problems(folder / file.file, file, its_targets)
    ]
    if problems:
        raise WheelkilnError("\n".join(["nothing was sent:", *dict.fromkeys(problems)]))
    argv = [sys.executable, "-P", "-m", "twine", "--no-color", "check"]
    process.run([*argv, *(file.file for file in bundle.files)], log, "twine check", cwd=folder)


def why_not_for_pypi(version: Version) -> str | None:
    """Return why PyPI would refuse a version, or None."""
    return version.local and (
        f"PyPI takes no local version, such as +{version.local}. Remove it from the package's "
        f"version, or set pypi = false and send it to one of {PUBLISH_TABLE}.targets."
    )


def abridged(names: Sequence[str]) -> str:
    """Return the names as one list for a message, or the first few and a count."""
    shown = ", ".join(names[:_NAMES_SHOWN])
    return f"{shown} and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else shown


def _problems(path: Path, file: BundleFile, targets: Sequence[TargetSettings]) -> Iterator[str]:
    """Yield each reason not to send a file to these targets, with its fix."""
    metadata, _ = parse_email(read_metadata(path))
    name, version = metadata.get("name", ""), metadata.get("version", "")
    agrees = False
    with suppress(InvalidVersion):
        agrees = (canonicalize_name(name), Version(version)) == file.identity[:2]
    if not agrees:
        yield f"its metadata says {name} {version}, and its name does not. Rebuild it."
    # The gate has looked into the wheels.
    if not file.built and (pointers := lfs_pointers(path)):
        yield f"it holds git LFS pointers in place of {abridged(pointers)}. Run `git lfs pull`."
    for target in targets:
        if target.max_file_bytes is not None and file.size > target.max_file_bytes:
            yield _too_large(path, file.size, target.max_file_bytes, target.where)
    if not any(target.is_main for target in targets):
        return
    if problem := why_not_for_pypi(file.identity.version):
        yield problem
    if file.built and not isinstance(file.built.source, FolderOrigin):
        yield "somebody else's package never goes to PyPI. Send it to a named target."
    yield from pypi_problems(path, metadata)


def _too_large(path: Path, file_size: int, limit: int, where: str) -> str:
    """Return the message for a file over a target's limit, with the fix that would help most."""
    problem = f"it is {size(file_size)}, over the limit of {size(limit)}."
    raise_limit = f"or get the limit raised and set {where}.max-file-size."
    if path.suffix != ".whl":
        return f"{problem} Leave large files out of the sdist, {raise_limit}"
    debug_size = debug_information_size(path)
    debug = f"About {size(debug_size)} of it is debug information."
    strip = 'Strip that with LDFLAGS = "-Wl,--strip-debug" in the wheel\'s env'
    if file_size - debug_size <= limit:
        return f"{problem} {debug} {strip}, {raise_limit}"
    if debug_size > file_size / 10:
        return f"{problem} {debug} {strip} and build fewer archs, {raise_limit}"
    return f"{problem} Build fewer archs, {raise_limit}"


def check_room_on_pypi(
    missing: Sequence[BundleFile], listed: Mapping[str, list[RemoteFile]], limit: int
) -> None:
    """Raise an error if PyPI would refuse a project's name, total size or release's age.

    The last two can't be checked on an index that gives no sizes or dates.
    """
    for project, version in dict.fromkeys(file.identity[:2] for file in missing):
        on_index = listed[project]
        if not on_index and name_in_files(project) in sys.stdlib_module_names:
            raise WheelkilnError(
                f"PyPI takes no new project named {project}, like a module of Python's standard "
                "library. Rename the package."
            )

        total = sum(file.size for file in missing if file.identity.project == project)
        total += sum(file.size or 0 for file in on_index)
        if total > limit:
            raise WheelkilnError(
                f"{project} would hold {size(total)}, over the limit of {size(limit)}. Delete old "
                f"releases, or get the limit raised and set {PUBLISH_TABLE}.max-project-size."
            )

        dates = [f.uploaded for f in on_index if f.identity.version == version and f.uploaded]
        if dates and datetime.now(UTC) - min(dates) > _OPEN_FOR:
            raise WheelkilnError(
                f"{project} {version} is over {_OPEN_FOR.days} days old, and PyPI takes no more "
                "files for it. Release a new version."
            )
