"""How the current version stands on the targets, judged by names alone: no wheel is at hand."""

from collections.abc import Callable
from functools import cache

from packaging.utils import canonicalize_name
from packaging.version import Version

from ..changes.events import read_event, why_untrusted
from ..config.decode import parse_toml
from ..config.publishing import PYPI, Target
from ..config.sources import own_folder
from ..engine.activity import Activity
from ..errors import WheelkilnError
from ..workspace.shared import Shared
from .distributions import Slot, own_slot
from .plan import Intent, Wanted
from .remote import Remote


class Standing:
    def __init__(
        self,
        shared: Shared,
        intent: Intent,
        remote_of: Callable[[Target], Remote],
        activity: Activity,
    ) -> None:
        self._shared = shared
        self._intent = intent
        self._activity = activity
        self._remote_of = remote_of
        self._patient = True
        self._slots = cache(self._read_slots)
        released = intent.publishing.released
        ours = [t for t in intent.publishing.targets if set(t.wheels) & set(released)]
        # The last one is written to last, so it speaks for all.
        self._judge = ours[-1] if ours else None

    def is_unfinished(self) -> bool:
        """It is an error if the version is absent, and lower than one that is there."""
        version, verdict = self._intent.verdict.version, self._intent.verdict
        slots = self._all_slots()
        highest = max((s.version for s in slots if not s.version.is_prerelease), default=None)
        on_main = verdict.branch == self._shared.project.config.main_branch
        if on_main and version and highest and not self._of_version() and highest > version:
            raise WheelkilnError(
                f"the version, {version}, is lower than {highest.public}, which the index has. "
                "Raise it. If that is meant, publish it with `invoke publish --force`."
            )
        if self._judge and self._judge.name != PYPI and self._intent.drift:
            return not self._of_version()
        return bool(self._lacking())

    def has_sdist(self) -> bool:
        return any(not slot.tags for slot in self._of_version())

    def additions(self) -> dict[str, list[Wanted]]:
        """The cells that named targets may lack. Ours count only if the version is released."""
        intent, released = self._intent, self._intent.publishing.released
        return {
            target.name: [
                wanted
                for wanted in intent.additions(target)
                if wanted.name not in released
                or (self._of_version() and not self._has(target, wanted))
            ]
            for target in intent.publishing.targets
        }

    def warn(self) -> None:
        intent, version = self._intent, self._intent.verdict.version
        if intent.drift:
            self._activity.warn(f"no new cell can join {version}: {intent.drift}")
        if not (self._judge and version) or why_untrusted(read_event()):
            return
        self._patient = False
        try:
            lacking, is_absent = self._lacking(), not self._of_version()
        except WheelkilnError as error:
            self._activity.warn(f"whether {version} is on the index is unknown: {error}")
            return
        if is_absent:
            self._activity.warn(
                f"{version} is missing from {self._judge.name}; `invoke publish --force` sends it"
            )
        elif lacking:
            self._activity.warn(
                f"{version} is incomplete on {self._judge.name}, which lacks {', '.join(lacking)}; "
                "`invoke publish --resume BUNDLE` finishes a broken release"
            )

    def _lacking(self) -> list[str]:
        judge, released = self._judge, self._intent.publishing.released
        if judge is None:
            return []
        cells = [wanted for wanted in self._intent.cells_of(judge) if wanted.name in released]
        lacking = [f"{w.name} {w.cell.label}" for w in cells if not self._has(judge, w)]
        for name in dict.fromkeys(wanted.name for wanted in cells if judge.table.sdist):
            if all(slot.tags for slot in self._current(judge, name)):
                lacking.append(f"the sdist of {name}")
        return lacking

    def _has(self, target: Target, wanted: Wanted) -> bool:
        cell = wanted.cell
        python = "cp" + cell.python.replace(".", "")
        local = "" if target.name == PYPI else cell.local_version
        for slot in self._current(target, wanted.name):
            for _, abi, platform in (tag.split("-") for tag in slot.tags):
                fits = abi in (python, "abi3", "none") and platform.endswith(("any", cell.platform))
                if fits and (slot.version.local or "").endswith(local):
                    return True
        return False

    def _all_slots(self) -> list[Slot]:
        judge, released = self._judge, self._intent.publishing.released
        return (
            [slot for name in released for slot in self._slots(judge.name, name)] if judge else []
        )

    def _of_version(self) -> list[Slot]:
        return list(filter(self._is_current, self._all_slots()))

    def _current(self, target: Target, name: str) -> list[Slot]:
        return list(filter(self._is_current, self._slots(target.name, name)))

    def _is_current(self, slot: Slot) -> bool:
        version = self._intent.verdict.version
        return version is not None and Version(slot.version.public) == Version(version.public)

    def _read_slots(self, target: str, name: str) -> list[Slot]:
        remote = self._remote_of(
            next(t for t in self._intent.publishing.targets if t.name == target)
        )
        remote.retries *= self._patient
        return [held.slot for held in remote.held(self._project_name(name))]

    def _project_name(self, name: str) -> str:
        """A wheel's table may be named otherwise than its package."""
        project = self._shared.project
        folder = own_folder(project, project.config.wheels[name]) or project.root
        file = folder / "pyproject.toml"
        document = parse_toml(file.read_bytes(), file) if file.is_file() else {}
        if declared := document.get("project", {}).get("name"):
            return canonicalize_name(declared)
        for entry in self._shared.wheelhouse.read()["wheels"]:
            if entry.get("name") == name and not Version(entry["version"]).is_devrelease:
                return own_slot(entry["file"]).project
        return canonicalize_name(name)
