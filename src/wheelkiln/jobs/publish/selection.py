"""Finds the wheel in the manifest that is each cell's part of a release."""

from collections import defaultdict

from packaging.version import Version

from wheelkiln.config.project import Project
from wheelkiln.config.sources import Folder, GitRef, Release, Sdist
from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.repo.git import commit_of
from wheelkiln.wheels.build_settings import differing_settings, merge_settings, settings_record
from wheelkiln.wheels.manifest import (
    FolderOrigin,
    GitOrigin,
    IndexOrigin,
    ManifestEntry,
    SdistOrigin,
)
from wheelkiln.wheels.wheelhouse import Wheelhouse

from .release_plan import ReleasePlan

_REQUIRED_CHECKS = ("twine", "install")


class _NotReleasable(Exception):
    """Says why one cell has no wheel that may be released."""


def select(
    project: Project, wheelhouse: Wheelhouse, release: ReleasePlan, cells: list[WheelTarget]
) -> dict[str, ManifestEntry]:
    """Return the manifest entries of the cells and of their merged wheels, by job id.

    Every problem is reported at once.
    """
    entries = wheelhouse.entries()
    chosen: dict[str, ManifestEntry] = {}
    problems = []
    for key, target in {target.id: target for target in cells}.items():
        try:
            chosen[key] = _find(entries, release, target)
            _check(wheelhouse, chosen[key], target)
            _check_inputs(project, chosen[key], target, entries)
        except _NotReleasable as problem:
            problems.append(f"{target.title}: {problem}")

    for key, held in ({} if problems else _to_merge(cells)).items():
        try:
            chosen[key] = _find_merged(entries, held, chosen)
            _check(wheelhouse, chosen[key], held[0])
        except _NotReleasable as problem:
            problems.append(
                f"the merged {held[0].name} for Python {held[0].cell.python}: {problem}"
            )

    if problems:
        names = " ".join(dict.fromkeys(target.name for target in cells))
        command = f"nox -s wheels -- {names}" + (" --nightly" if release.nightly else "")
        raise WheelkilnError(
            "\n".join([f"wheelhouse/ doesn't hold this release. Run `{command}`.", *problems])
        )
    return chosen


def _find(entries: list[ManifestEntry], release: ReleasePlan, target: WheelTarget) -> ManifestEntry:
    """Return the cell's one entry that has this release's version and source."""
    cell = target.cell.to_json()
    found = [entry for entry in entries if entry.name == target.name and entry.cell == cell]
    if not found:
        raise _NotReleasable("it is not in the manifest")
    versions = ", ".join(entry.version for entry in found)
    if target.name in release.publishing.released:
        found = [entry for entry in found if _has_version(entry, release)]
        if not found:
            raise _NotReleasable(f"its version is {versions}, and not {release.version}")
    current = [entry for entry in found if _is_from(entry, target)]
    if not current:
        source = found[-1].source
        commit = source.commit if isinstance(source, FolderOrigin | GitOrigin) else None
        origin = f"the commit {commit[:12]}" if commit else "another source"
        raise _NotReleasable(f"it was built from {origin}")
    # A run for this cell alone may have left a wheel that the shared one now replaces.
    current = [entry for entry in current if entry.built_for] or current
    if len(current) > 1:
        files = ", ".join(entry.file for entry in current)
        raise _NotReleasable(f"several files could be it; delete all but one of {files}")
    return current[0]


def _to_merge(cells: list[WheelTarget]) -> dict[str, list[WheelTarget]]:
    """Return the cells that each merged wheel must hold, by its job's id."""
    groups: defaultdict[str, dict[str, WheelTarget]] = defaultdict(dict)
    for target in (target for target in cells if target.wheel.merge):
        groups[target.merge_id][target.id] = target
    return {key: list(group.values()) for key, group in groups.items()}


def _find_merged(
    entries: list[ManifestEntry], cells: list[WheelTarget], chosen: dict[str, ManifestEntry]
) -> ManifestEntry:
    """Return the entry of the wheel that was merged from exactly these cells' wheels."""
    held = [chosen[target.id].held for target in cells]
    for entry in entries:
        if len(entry.holds) == len(held) and all(wheel in entry.holds for wheel in held):
            if entry.settings != merge_settings(cells[0].wheel):
                raise _NotReleasable("it was merged under other settings than the committed ones")
            return entry
    raise _NotReleasable("it is not in the manifest, or holds other wheels than the matrix gives")


def _has_version(entry: ManifestEntry, release: ReleasePlan) -> bool:
    built = Version(entry.version)
    if release.nightly and not release.decision.file:
        # Between tags, the backend guesses the next version.
        return built.dev == int(release.nightly.stamp)
    return Version(built.public) == Version(Version(release.version or "0").public)


def _is_from(entry: ManifestEntry, target: WheelTarget) -> bool:
    """Return whether a wheel was built from the configured source, as it is now."""
    origin = entry.source
    match target.source:
        case Folder(path):
            return isinstance(origin, FolderOrigin) and origin.commit == commit_of(path, "HEAD")
        case Sdist(path):
            return isinstance(origin, SdistOrigin | IndexOrigin) and origin.file == path.name
        case Release(_, version, subdirectory):
            is_same = Version(Version(entry.version).public) == Version(Version(version).public)
            return isinstance(origin, IndexOrigin) and (is_same or bool(subdirectory))
        case GitRef(url, ref):
            return isinstance(origin, GitOrigin) and (origin.url, origin.ref) == (url, ref)


def _check(wheelhouse: Wheelhouse, entry: ManifestEntry, target: WheelTarget) -> None:
    """Raise an error unless the wheel is intact, has the cell's archs, and passed its checks."""
    if not wheelhouse.is_intact(entry):
        raise _NotReleasable(f"{entry.file} is gone, or its sha256 is not the manifest's")
    if entry.wheelkiln == "0.1.0":
        raise _NotReleasable("wheelkiln 0.1.0 built it, and not from the commit itself")
    archs = list(map(str, target.archs))
    # A merged wheel's cells may differ in their archs, and each is checked by itself.
    if entry.archs != archs and not entry.holds:
        built = " ".join(entry.archs or ["no arch"])
        raise _NotReleasable(f"it was built for {built}, and not for {' '.join(archs)}")
    checks = dict.fromkeys(_REQUIRED_CHECKS) | entry.checks
    required = set(_REQUIRED_CHECKS).difference(target.wheel.skip_checks)
    for name, status in checks.items():
        if status != "passed" and (status != "skipped" or name in required):
            raise _NotReleasable(f"it did not pass the check {name!r}")


def _check_inputs(
    project: Project, entry: ManifestEntry, target: WheelTarget, entries: list[ManifestEntry]
) -> None:
    """Raise an error unless the settings and the wheels that it was built with are current."""
    if differing := differing_settings(entry.settings or {}, settings_record(project, target)):
        raise _NotReleasable(
            f"it was built under other settings than the committed ones: {', '.join(differing)}"
        )
    for needed in entry.needs:
        if not any(other.sha256 == needed.sha256 for other in entries):
            raise _NotReleasable(f"it was built with a {needed.file} that is gone or rebuilt")
