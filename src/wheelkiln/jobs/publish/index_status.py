"""How the current version stands on the targets, judged by names alone: no wheel is at hand."""

from collections.abc import Callable
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelkiln.artifacts.filenames import FileIdentity, identify_own
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.config.decode import read_pyproject, value_at
from wheelkiln.config.sources import own_folder
from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.scheduler.job_context import JobContext

from .release_plan import ReleasePlan
from .settings import TargetSettings
from .targets.base import PublishTarget


class IndexStatus:
    def __init__(
        self,
        run_context: RunContext,
        release: ReleasePlan,
        remote_of: Callable[[TargetSettings], PublishTarget],
        job_context: JobContext,
    ) -> None:
        self._run_context = run_context
        self._release = release
        self._job_context = job_context
        self._remote_of = remote_of
        self._patient = True
        self._files = cache(self._read_files)
        released = release.publishing.released
        ours = [t for t in release.publishing.targets if set(t.wheels) & set(released)]
        # The last one is written to last, so it speaks for all.
        self._last_target = ours[-1] if ours else None

    def is_unfinished(self) -> bool:
        """It is an error if the version is absent, and lower than one that is there."""
        version, decision = self._release.decision.version, self._release.decision
        files = self._all_files()
        highest = max((s.version for s in files if not s.version.is_prerelease), default=None)
        on_main = decision.branch == self._run_context.project.config.main_branch
        if on_main and version and highest and not self._of_version() and highest > version:
            raise WheelkilnError(
                f"the version, {version}, is lower than {highest.public}, which the index has. "
                "Raise it. If that is meant, publish it with `invoke publish --force`."
            )
        if self._last_target and not self._last_target.is_main and self._release.drift:
            return not self._of_version()
        return bool(self._lacking())

    def has_sdist(self) -> bool:
        return any(not identity.tags for identity in self._of_version())

    def additions(self) -> dict[str, list[WheelTarget]]:
        """The cells that named targets may lack. Ours count only if the version is released."""
        release, released = self._release, self._release.publishing.released
        return {
            target.name: [
                wheel
                for wheel in release.additions(target)
                if wheel.name not in released
                or (self._of_version() and not self._has(target, wheel))
            ]
            for target in release.publishing.targets
        }

    def warn(self) -> None:
        release, version = self._release, self._release.decision.version
        if release.drift:
            self._job_context.warn(f"no new cell can join {version}: {release.drift}")
        if not (self._last_target and version) or why_untrusted(read_event()):
            return
        self._patient = False
        try:
            lacking, is_absent = self._lacking(), not self._of_version()
        except WheelkilnError as error:
            self._job_context.warn(f"whether {version} is on the index is unknown: {error}")
            return
        if is_absent:
            self._job_context.warn(
                f"{version} is missing from {self._last_target.name}; `invoke publish --force` sends it"
            )
        elif lacking:
            self._job_context.warn(
                f"{version} is incomplete on {self._last_target.name}, which lacks {', '.join(lacking)}; "
                "`invoke publish --resume BUNDLE` finishes a broken release"
            )

    def _lacking(self) -> list[str]:
        last_target, released = self._last_target, self._release.publishing.released
        if last_target is None:
            return []
        cells = [wheel for wheel in self._release.cells_of(last_target) if wheel.name in released]
        lacking = [f"{w.name} {w.cell.label}" for w in cells if not self._has(last_target, w)]
        for name in dict.fromkeys(wheel.name for wheel in cells if last_target.table.sdist):
            if all(identity.tags for identity in self._current(last_target, name)):
                lacking.append(f"the sdist of {name}")
        return lacking

    def _has(self, target: TargetSettings, wheel: WheelTarget) -> bool:
        cell = wheel.cell
        python = "cp" + cell.python.replace(".", "")
        local = "" if target.is_main else cell.local_version
        for identity in self._current(target, wheel.name):
            for _, abi, platform in (tag.split("-") for tag in identity.tags):
                fits = abi in (python, "abi3", "none") and platform.endswith(("any", cell.platform))
                if fits and (identity.version.local or "").endswith(local):
                    return True
        return False

    def _all_files(self) -> list[FileIdentity]:
        last_target, released = self._last_target, self._release.publishing.released
        return (
            [identity for name in released for identity in self._files(last_target.name, name)]
            if last_target
            else []
        )

    def _of_version(self) -> list[FileIdentity]:
        return list(filter(self._is_current, self._all_files()))

    def _current(self, target: TargetSettings, name: str) -> list[FileIdentity]:
        return list(filter(self._is_current, self._files(target.name, name)))

    def _is_current(self, identity: FileIdentity) -> bool:
        version = self._release.decision.version
        return version is not None and Version(identity.version.public) == Version(version.public)

    def _read_files(self, target: str, name: str) -> list[FileIdentity]:
        remote = self._remote_of(
            next(t for t in self._release.publishing.targets if t.name == target)
        )
        retries = None if self._patient else 0
        return [file.identity for file in remote.list_files(self._project_name(name), retries)]

    def _project_name(self, name: str) -> str:
        """A wheel's table may be named otherwise than its package."""
        project = self._run_context.project
        folder = own_folder(project, project.config.wheels[name]) or project.root
        if declared := value_at(read_pyproject(folder), "project.name"):
            return canonicalize_name(declared)
        for entry in self._run_context.wheelhouse.entries():
            if entry.name == name and not Version(entry.version).is_devrelease:
                return identify_own(entry.file).project
        return canonicalize_name(name)
