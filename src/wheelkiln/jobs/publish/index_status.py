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
        self._slots = cache(self._read_slots)
        released = release.publishing.released
        ours = [t for t in release.publishing.targets if set(t.wheels) & set(released)]
        # The last one is written to last, so it speaks for all.
        self._judge = ours[-1] if ours else None

    def is_unfinished(self) -> bool:
        """It is an error if the version is absent, and lower than one that is there."""
        version, decision = self._release.decision.version, self._release.decision
        slots = self._all_slots()
        highest = max((s.version for s in slots if not s.version.is_prerelease), default=None)
        on_main = decision.branch == self._run_context.project.config.main_branch
        if on_main and version and highest and not self._of_version() and highest > version:
            raise WheelkilnError(
                f"the version, {version}, is lower than {highest.public}, which the index has. "
                "Raise it. If that is meant, publish it with `invoke publish --force`."
            )
        if self._judge and not self._judge.is_main and self._release.drift:
            return not self._of_version()
        return bool(self._lacking())

    def has_sdist(self) -> bool:
        return any(not identity.tags for identity in self._of_version())

    def additions(self) -> dict[str, list[WheelTarget]]:
        """The cells that named targets may lack. Ours count only if the version is released."""
        release, released = self._release, self._release.publishing.released
        return {
            target.name: [
                wanted
                for wanted in release.additions(target)
                if wanted.name not in released
                or (self._of_version() and not self._has(target, wanted))
            ]
            for target in release.publishing.targets
        }

    def warn(self) -> None:
        release, version = self._release, self._release.decision.version
        if release.drift:
            self._job_context.warn(f"no new cell can join {version}: {release.drift}")
        if not (self._judge and version) or why_untrusted(read_event()):
            return
        self._patient = False
        try:
            lacking, is_absent = self._lacking(), not self._of_version()
        except WheelkilnError as error:
            self._job_context.warn(f"whether {version} is on the index is unknown: {error}")
            return
        if is_absent:
            self._job_context.warn(
                f"{version} is missing from {self._judge.name}; `invoke publish --force` sends it"
            )
        elif lacking:
            self._job_context.warn(
                f"{version} is incomplete on {self._judge.name}, which lacks {', '.join(lacking)}; "
                "`invoke publish --resume BUNDLE` finishes a broken release"
            )

    def _lacking(self) -> list[str]:
        judge, released = self._judge, self._release.publishing.released
        if judge is None:
            return []
        cells = [wanted for wanted in self._release.cells_of(judge) if wanted.name in released]
        lacking = [f"{w.name} {w.cell.label}" for w in cells if not self._has(judge, w)]
        for name in dict.fromkeys(wanted.name for wanted in cells if judge.table.sdist):
            if all(identity.tags for identity in self._current(judge, name)):
                lacking.append(f"the sdist of {name}")
        return lacking

    def _has(self, target: TargetSettings, wanted: WheelTarget) -> bool:
        cell = wanted.cell
        python = "cp" + cell.python.replace(".", "")
        local = "" if target.is_main else cell.local_version
        for identity in self._current(target, wanted.name):
            for _, abi, platform in (tag.split("-") for tag in identity.tags):
                fits = abi in (python, "abi3", "none") and platform.endswith(("any", cell.platform))
                if fits and (identity.version.local or "").endswith(local):
                    return True
        return False

    def _all_slots(self) -> list[FileIdentity]:
        judge, released = self._judge, self._release.publishing.released
        return (
            [identity for name in released for identity in self._slots(judge.name, name)]
            if judge
            else []
        )

    def _of_version(self) -> list[FileIdentity]:
        return list(filter(self._is_current, self._all_slots()))

    def _current(self, target: TargetSettings, name: str) -> list[FileIdentity]:
        return list(filter(self._is_current, self._slots(target.name, name)))

    def _is_current(self, identity: FileIdentity) -> bool:
        version = self._release.decision.version
        return version is not None and Version(identity.version.public) == Version(version.public)

    def _read_slots(self, target: str, name: str) -> list[FileIdentity]:
        remote = self._remote_of(
            next(t for t in self._release.publishing.targets if t.name == target)
        )
        retries = None if self._patient else 0
        return [held.identity for held in remote.held(self._project_name(name), retries)]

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
