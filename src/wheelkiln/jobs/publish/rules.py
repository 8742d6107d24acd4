"""Finds what a target would refuse, before anything is sent."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelkiln.artifacts.bundle import Bundle, BundleFile
from wheelkiln.artifacts.filenames import read_metadata
from wheelkiln.artifacts.manifest import FolderOrigin
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process
from wheelkiln.system.log import Log
from wheelkiln.system.units import size

from .settings import TargetSettings
from .targets.base import RemoteFile

_PYPI_PLATFORMS = re.compile(r"any|manylinux\w+|musllinux_\w+|macosx_\w+|win32|win_\w+")
_LONGEST_SUMMARY = 512
_OPEN_FOR = timedelta(days=14)


def check_files(bundle: Bundle, folder: Path, targets: Sequence[TargetSettings], log: Log) -> None:
    """Raise an error that lists each file that a target would refuse. No request is made."""
    problems = [
        f"{file.file}: {problem}"
        for target in targets
        for file in bundle.files_for(target.name)
        for problem in _problems(folder, file, target)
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


def _problems(folder: Path, file: BundleFile, target: TargetSettings) -> Iterator[str]:
    identity = file.identity
    metadata, _ = parse_email(read_metadata(folder / file.file))
    name, version = metadata.get("name", ""), metadata.get("version", "")
    agrees = False
    with suppress(InvalidVersion):
        agrees = (canonicalize_name(name), Version(version)) == identity[:2]
    if not agrees:
        yield f"its metadata says {name} {version}, and its name does not. Rebuild it."
    if target.max_file_bytes is not None and file.size > target.max_file_bytes:
        yield (
            f"it is {size(file.size)}, over the limit of {size(target.max_file_bytes)}. Build "
            f"fewer archs, or get the limit raised and set {target.where}.max-file-size."
        )
    if not target.is_main:
        return
    if problem := why_not_for_pypi(identity.version):
        yield problem
    for platform in {tag.rpartition("-")[2] for tag in identity.tags}:
        if not _PYPI_PLATFORMS.fullmatch(platform):
            yield (
                f"PyPI takes no {platform} wheel. It must be manylinux, or `any` if it holds no "
                "binary: see whether setup.py marks a pure package as native."
            )
    if file.built and not isinstance(file.built.source, FolderOrigin):
        yield "somebody else's package never goes to PyPI. Send it to a named target."
    for text in metadata.get("requires_dist", []):
        with suppress(InvalidRequirement):
            if (requirement := Requirement(text)).url:
                yield f"PyPI takes no requirement by URL. Require {requirement.name} by version."
    if any(text.startswith("Private ::") for text in metadata.get("classifiers", [])):
        yield "its classifier `Private ::` keeps it off PyPI. Remove that, or set pypi = false."
    if len(metadata.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"PyPI takes a summary of {_LONGEST_SUMMARY} characters at most. Shorten it."


def check_room_on_pypi(
    missing: Sequence[BundleFile], on_index: Sequence[RemoteFile], limit: int
) -> None:
    """Raise an error if one project would be over its size limit, or its release is too old.

    Neither can be checked on an index that gives no sizes or dates.
    """
    total = sum(file.size for file in missing) + sum(file.size or 0 for file in on_index)
    identity = missing[0].identity
    if total > limit:
        raise WheelkilnError(
            f"{identity.project} would hold {size(total)}, over the limit of {size(limit)}. Delete "
            f"old releases, or get the limit raised and set {PUBLISH_TABLE}.max-project-size."
        )
    dates = [
        file.uploaded
        for file in on_index
        if file.identity.version == identity.version and file.uploaded
    ]
    if dates and datetime.now(UTC) - min(dates) > _OPEN_FOR:
        raise WheelkilnError(
            f"{identity.project} {identity.version} is over {_OPEN_FOR.days} days "
            f"old, and PyPI takes no "
            "more files for it. Release a new version."
        )
