"""The publish job: whether there is one, and which wheels it needs."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from ..changes.change import Change
from ..changes.git import git_line
from ..config.cells import Cell
from ..config.nightly import Nightly
from ..config.project import Project
from ..config.publishing import PYPI, WHERE, Publishing, Target, read_publishing
from ..config.request import Request
from ..config.schema import Config
from ..config.sources import SourceSpec, own_folder
from ..engine.plan import Job, Plan, Skipped
from ..errors import ConfigError

if TYPE_CHECKING:
    from .gate import Verdict


class Wanted(NamedTuple):
    """One cell of a wheel, as the configuration describes it."""

    name: str
    cell: Cell
    archs: list[str]
    source: SourceSpec


class Intent(NamedTuple):
    """What is to be published, as far as git can tell."""

    publishing: Publishing
    verdict: "Verdict"
    cells: list[Wanted]
    nightly: Nightly | None
    adds_cells: bool
    """Named targets get the cells that they lack, though the version is as it was."""
    drift: str | None
    """Why our own wheels can't be among those."""

    @property
    def name(self) -> str:
        return self.publishing.wheels[0]

    @property
    def version(self) -> str | None:
        version = str(self.verdict.version) if self.verdict.version else None
        return self.nightly.version(version) if self.nightly and version else version

    @property
    def is_due(self) -> bool:
        return self.verdict.action in ("release", "ask the index")

    def cells_of(self, target: Target) -> list[Wanted]:
        variant = self.publishing.variant if target.name == PYPI else {}
        return [
            wanted
            for wanted in self.cells
            if wanted.name in target.wheels and _is_variant(wanted.cell, variant)
        ]

    def additions(self, target: Target) -> list[Wanted]:
        held_back = self.publishing.released if self.drift else []
        wanted = self.cells_of(target) if self.adds_cells and target.name != PYPI else []
        return [cell for cell in wanted if cell.name not in held_back]

    @property
    def needed(self) -> list[Wanted]:
        choose = self.cells_of if self.is_due else self.additions
        return [wanted for target in self.publishing.targets for wanted in choose(target)]


def read_intent(
    project: Project, publishing: Publishing, cells: list[Wanted], change: Change, request: Request
) -> Intent:
    # Late, since they import `packaging`, and most plans have no publish table.
    from .drift import why_drifted
    from .gate import decide

    verdict = decide(project, publishing, change, request)
    adds_cells = (
        verdict.action in ("unchanged", "ask the index")
        and bool(publishing.named_targets)
        and bool(change.everything or change.edits(_settings))
    )
    ours = [n for t in publishing.named_targets for n in t.wheels if n in publishing.released]
    drift = why_drifted(project, ours, verdict) if adds_cells and ours else None
    nightly = _nightly(project, publishing.table.nightly_name) if request.nightly else None
    intent = Intent(publishing, verdict, cells, nightly, adds_cells, drift)
    _check_variant(intent)
    return intent


def plan_publish(plan: Plan, intent: Intent) -> None:
    needed = [(wanted.name, wanted.cell.to_json()) for wanted in intent.needed]
    if not needed:
        drift = f", and no new cell can join it: {intent.drift}" if intent.drift else ""
        plan.skipped.append(Skipped("publish", intent.name, intent.verdict.reason + drift))
        return
    builds = (job for job in plan.jobs if job.kind in ("wheel", "test"))
    plan.jobs.append(publish_job(intent, (j.id for j in builds if (j.name, j.cell) in needed)))


def publish_job(intent: Intent, needs: Iterable[str] = ()) -> Job:
    verdict = intent.verdict
    adds_only = intent.needed and not intent.is_due
    reason = "the named targets may lack some cells" if adds_only else verdict.reason
    conditional = verdict.action != "release"
    return Job("publish", "publish", intent.name, {}, [*needs], reason, conditional, intent.version)


def resume_job(project: Project) -> Job:
    return Job(
        "publish", "publish", read_publishing(project).wheels[0], {}, [], "--resume was given"
    )


def nightly_labels(project: Project) -> dict[str, Nightly]:
    """For each wheel of the project's own. Those that are released take `nightly-name`."""
    config, plain = project.config, _nightly(project, "{name}")
    labels = {name: plain for name, wheel in config.wheels.items() if own_folder(project, wheel)}
    if config.publish:
        renamed = plain._replace(template=config.publish.nightly_name)
        labels |= dict.fromkeys(read_publishing(project).released, renamed)
    return labels


def _nightly(project: Project, template: str) -> Nightly:
    seconds = git_line(project.root, "log", "-1", "--no-show-signature", "--format=%at")
    if not seconds:
        raise ConfigError("a nightly's version is its commit's date, and there is no commit here.")
    return Nightly(time.strftime("%Y%m%d%H%M%S", time.gmtime(int(seconds))), template)


def _is_variant(cell: Cell, variant: dict[str, str]) -> bool:
    spellings = {axis: (value, cell.framework_minor) for axis, value in cell.to_json().items()}
    # A wheel that lacks an axis has only one variant along it.
    return all(value in spellings.get(axis, [value]) for axis, value in variant.items())


def _check_variant(intent: Intent) -> None:
    for target in (t for t in intent.publishing.targets if t.name == PYPI):
        for name in target.wheels:
            cells = [wanted.cell for wanted in intent.cells_of(target) if wanted.name == name]
            if cells and len({(cell.python, cell.platform) for cell in cells}) == len(cells):
                continue
            newest = [wanted.cell for wanted in intent.cells if wanted.name == name][-1].to_json()
            axes = ", ".join(
                f'{a} = "{newest[a]}"' for a in ("torch", "tensorflow", "cuda") if a in newest
            )
            problem = "leaves several" if cells else "matches no cell"
            raise ConfigError(
                f"PyPI takes one wheel for each Python and platform, and {WHERE}.variant "
                f"{problem} of {name}. Write it like variant = {{ {axes} }}."
            )


def _settings(config: Config) -> object:
    targets = config.publish.targets if config.publish else {}
    wheels = {name: (wheel.source, wheel.matrix) for name, wheel in config.wheels.items()}
    return targets, wheels, config.matrix
