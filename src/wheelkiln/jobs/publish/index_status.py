"""Tells what the targets have of the current version, from file names alone."""

import shlex
from contextlib import suppress
from functools import cache

import msgspec
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelkiln.config.project import Project
from wheelkiln.config.sources import own_folder
from wheelkiln.errors import WheelkilnError, describe_error
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Cell
from wheelkiln.repo.backends import declared_name
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.repo.version_file import tagged_versions
from wheelkiln.wheels.filenames import FileIdentity, identify_own
from wheelkiln.wheels.portability import fits_python
from wheelkiln.wheels.wheelhouse import Wheelhouse

from .decision import released_commit
from .release_plan import SDIST, ReleasePlan
from .sending import begun_bundle, shown_path
from .settings import TargetSettings
from .targets.base import OutgoingRelease

_IMPATIENT_SECONDS = 20


def impatient_status(
    project: Project, release: ReleasePlan, job_context: JobContext
) -> "IndexStatus":
    """Return the status for a run that may send nothing, which a dead target must not hold up."""
    publishing = release.publishing._replace(
        table=msgspec.structs.replace(release.publishing.table, retries=0),
        timeout=min(release.publishing.timeout, _IMPATIENT_SECONDS),
    )
    return IndexStatus(release, OutgoingRelease(project, publishing, job_context, release.version))


class IndexStatus:
    """The targets' state before this run sends anything. Each listing is requested once."""

    def __init__(self, release: ReleasePlan, outgoing: OutgoingRelease) -> None:
        self._project = outgoing.project
        self._release = release
        self._connect = outgoing.target
        self._released = release.publishing.released
        self._current_files = cache(self._list_current_files)
        self.targets = [t for t in release.publishing.targets if self._own_wheels(t)]
        """The targets that get a wheel with the project's version.

        Targets upload in order, so a release is complete if the last one has it.
        """

    def is_released(self) -> bool:
        """Return whether the targets can be seen to have the whole release."""
        with suppress(WheelkilnError, OSError):
            return bool(self.targets) and not self.is_unfinished()
        return False

    def is_unfinished(self) -> bool:
        """Return whether the last target lacks all or part of the release."""
        last = self.targets[-1]
        if not last.is_main and self._release.drift and self.has_version(last):
            return self._connect(last).is_unfinished()
        # A release that never began is sent as it is configured now.
        return bool(self._missing_parts(last)) or not any(map(self.has_version, self.targets[::-1]))

    def has_version(self, target: TargetSettings) -> bool:
        """Return whether a target has any file of this version."""
        return any(self._current_files(target.name, name) for name in self._own_wheels(target))

    def has_sdist(self) -> bool:
        """Return whether the last target has an sdist of this version."""
        last = self.targets[-1]
        return any(self._has_sdist(last, name) for name in self._own_wheels(last))

    def _missing_parts(self, target: TargetSettings) -> list[str]:
        """Return a description of each part of the release that a target lacks."""
        cells = [wheel for wheel in self._release.cells_of(target) if wheel.name in self._released]
        cells = [wheel for wheel in cells if self._release.owes(target, wheel.id)]
        missing = [f"{w.name} {w.cell.label}" for w in cells if not self._has_cell(target, w)]
        if target.table.sdist and self._release.owes(target, SDIST):
            names = [name for name in self._own_wheels(target) if not self._has_sdist(target, name)]
            missing += [f"the sdist of {name}" for name in names]
        if not missing and self._connect(target).is_unfinished():
            missing.append("the last step, which publishes the draft")
        return missing

    def additions(self) -> dict[str, list[WheelTarget]]:
        """Return the cells that each named target may lack.

        The project's own cells count only if the version has been released.
        """
        return {
            target.name: [
                wheel
                for wheel in self._release.additions(target)
                if wheel.name not in self._released
                or (self.has_version(self.targets[-1]) and not self._has_cell(target, wheel))
            ]
            for target in self._release.publishing.targets
        }

    def why_too_low(self, target: TargetSettings) -> str | None:
        """Return a message if this is a new version on main, and a target has a higher one.

        Pre-releases and yanked files don't count, since installers pass over them.
        """
        decision = self._release.decision
        if not decision.version or decision.branch != self._project.config.main_branch:
            return None
        versions = {
            Version(version.public)
            for name in self._own_wheels(target)
            for version in self._connect(target).released_versions(self._project_name(name))
        }
        own = Version(decision.version.public)
        highest = max((version for version in versions if not version.is_prerelease), default=own)
        if highest <= own or self.has_version(target):
            return None
        return (
            f"the version, {decision.version}, is lower than {highest}, which {target.title} has. "
            "Raise it. If that is meant, publish it with `invoke publish --force`."
        )

    def missing_release_warning(self) -> str | None:
        """Return what the targets lack and how to send it, or None if the release is complete.

        This is for a run that can't send it: a nightly, one on a laptop, or one after the tag.
        """
        version = self._release.decision.version
        if not (version and self.targets):
            return None
        try:
            return self._describe_missing() if self.is_unfinished() else None
        except (WheelkilnError, OSError) as error:
            return (
                f"whether {version} is on {self.targets[-1].title} is unknown: "
                f"{describe_error(error)}\nIf it is missing, {self._how_to_send()}"
            )

    def _describe_missing(self) -> str | None:
        version, last = self._release.decision.version, self.targets[-1]
        lacking: list[str] = []
        having: list[str] = []
        for target in self.targets[:-1]:
            # A run that sends nothing often has no credentials for a private target.
            with suppress(WheelkilnError):
                (having if self.has_version(target) else lacking).append(target.title)

        # A new build might have other bytes than the files that an earlier target has.
        advice = self._how_to_resume() if having else self._how_to_send()
        if not self.has_version(last):
            lacking.append(last.title)
            advice = self.why_too_low(last) or advice
        elif parts := ", ".join(self._missing_parts(last)):
            advice = self._how_to_resume()
            return f"{version} is incomplete on {last.title}, which lacks {parts}; {advice}"
        return f"{version} is missing from {', '.join(lacking)}; {advice}" if lacking else None

    def _how_to_send(self) -> str:
        root, decision = self._project.root, self._release.decision
        build = shlex.join(["nox", "-s", "wheels", "--", *self._release.publishing.wheels])
        steps = [f"`{build}`", "then `invoke publish --force`"]
        if not decision.file and decision.version not in tagged_versions(root, "HEAD"):
            # The version comes from a tag, so only that commit builds it.
            tag = released_commit(root, None, decision.version) or "TAG"
            steps.insert(0, f"`{shlex.join(['git', 'checkout', tag])}`")
        return f"to send it, run {', '.join(steps)}"

    def _how_to_resume(self) -> str:
        root = self._project.root
        if folder := begun_bundle(root, self._release.version):
            return f"`invoke publish --resume {shlex.quote(shown_path(root, folder))}` finishes it"
        return (
            "`invoke publish --resume BUNDLE` finishes it, with the folder that the failed run "
            f"left in .wheelkiln/releases/. If that is lost, {self._how_to_send()}"
        )

    def _own_wheels(self, target: TargetSettings) -> list[str]:
        return [name for name in target.wheels if name in self._released]

    def _has_sdist(self, target: TargetSettings, name: str) -> bool:
        return any(not file.tags for file in self._current_files(target.name, name))

    def _has_cell(self, target: TargetSettings, wheel: WheelTarget) -> bool:
        cell = wheel.cell
        for file in self._current_files(target.name, wheel.name):
            tags = (Tag(*text.split("-")) for text in file.tags)
            fits = any(
                fits_python(tag, cell.python) and tag.platform.endswith(("any", cell.platform))
                for tag in tags
            )
            names_no_cell = target.is_main or target.takes_merged(wheel.wheel)
            if fits and (names_no_cell or _is_labelled_for(file.version.local or "", cell)):
                return True
        return False

    def _list_current_files(self, target_name: str, wheel_name: str) -> list[FileIdentity]:
        """Return the files of this version that a target has of one wheel's package."""
        target = next(t for t in self.targets if t.name == target_name)
        version = self._release.decision.version
        return [
            file.identity
            for file in self._connect(target).list_files(self._project_name(wheel_name))
            if version and Version(file.identity.version.public) == Version(version.public)
        ]

    def _project_name(self, name: str) -> str:
        """Return the name of a wheel's package, which may differ from the name of its table."""
        project = self._project
        folder = own_folder(project, project.config.wheels[name])
        if declared := folder and declared_name(PackageFolder(Snapshot(project.root), folder)):
            return canonicalize_name(declared)
        for entry in Wheelhouse(project.root).complete_entries():
            if entry.name == name and not Version(entry.version).is_devrelease:
                return identify_own(entry.file).project
        return canonicalize_name(name)


def _is_labelled_for(local: str, cell: Cell) -> bool:
    """Return whether a local version is a cell's. A wheel on a stable ABI names no framework."""
    if cell.framework and cell.framework.short_name not in local:
        cell = cell._replace(framework=None)
    return local.endswith(cell.local_version)
