"""The publish job: whether there is one, and which wheels it needs."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from wheelkiln.config.project import Project
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config
from wheelkiln.config.sources import SourceSpec, own_folder
from wheelkiln.errors import ConfigError
from wheelkiln.matrix.cells import Cell
from wheelkiln.model.nightly import Nightly
from wheelkiln.model.plan import Job, Plan, Skipped
from wheelkiln.repo.change import Change
from wheelkiln.repo.git import git_line

from .settings import PYPI, WHERE, PublishSettings, TargetSettings, read_publishing

if TYPE_CHECKING:
    from .decision import ReleaseDecision


class ExpectedWheel(NamedTuple):
    """One cell of a wheel, as the configuration describes it."""

    name: str
    cell: Cell
    archs: list[str]
    source: SourceSpec


class ReleasePlan(NamedTuple):
    """What is to be published, as far as git can tell."""

    publishing: PublishSettings
    decision: "ReleaseDecision"
    cells: list[ExpectedWheel]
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
        version = str(self.decision.version) if self.decision.version else None
        return self.nightly.version(version) if self.nightly and version else version

    @property
    def is_due(self) -> bool:
        return self.decision.action in ("release", "ask the index")

    def cells_of(self, target: TargetSettings) -> list[ExpectedWheel]:
        variant = self.publishing.variant if target.name == PYPI else {}
        return [
            wanted
            for wanted in self.cells
            if wanted.name in target.wheels and _is_variant(wanted.cell, variant)
        ]

    def additions(self, target: TargetSettings) -> list[ExpectedWheel]:
        held_back = self.publishing.released if self.drift else []
        wanted = self.cells_of(target) if self.adds_cells and target.name != PYPI else []
        return [cell for cell in wanted if cell.name not in held_back]

    @property
    def needed(self) -> list[ExpectedWheel]:
        choose = self.cells_of if self.is_due else self.additions
        return [wanted for target in self.publishing.targets for wanted in choose(target)]


def read_intent(
    project: Project,
    publishing: PublishSettings,
    cells: list[ExpectedWheel],
    change: Change,
    request: Request,
) -> ReleasePlan:
    # Late, since they import `packaging`, and most plans have no publish table.
    from .decision import decide
    from .drift import why_drifted

    decision = decide(project, publishing, change, request)
    adds_cells = (
        decision.action in ("unchanged", "ask the index")
        and bool(publishing.named_targets)
        and bool(change.everything or change.edits(_settings))
    )
    ours = [n for t in publishing.named_targets for n in t.wheels if n in publishing.released]
    drift = why_drifted(project, ours, decision) if adds_cells and ours else None
    nightly = _nightly(project, publishing.table.nightly_name) if request.nightly else None
    release = ReleasePlan(publishing, decision, cells, nightly, adds_cells, drift)
    _check_variant(release)
    return release


def plan_publish(plan: Plan, release: ReleasePlan) -> None:
    needed = [(wanted.name, wanted.cell.to_json()) for wanted in release.needed]
    if not needed:
        drift = f", and no new cell can join it: {release.drift}" if release.drift else ""
        plan.skipped.append(Skipped("publish", release.name, release.decision.reason + drift))
        return
    builds = (job for job in plan.jobs if job.kind in ("wheel", "test"))
    plan.jobs.append(publish_job(release, (j.id for j in builds if (j.name, j.cell) in needed)))


def publish_job(release: ReleasePlan, needs: Iterable[str] = ()) -> Job:
    decision = release.decision
    adds_only = release.needed and not release.is_due
    reason = "the named targets may lack some cells" if adds_only else decision.reason
    conditional = decision.action != "release"
    return Job(
        "publish", "publish", release.name, {}, [*needs], reason, conditional, release.version
    )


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


def _check_variant(release: ReleasePlan) -> None:
    for target in (t for t in release.publishing.targets if t.name == PYPI):
        for name in target.wheels:
            cells = [wanted.cell for wanted in release.cells_of(target) if wanted.name == name]
            if cells and len({(cell.python, cell.platform) for cell in cells}) == len(cells):
                continue
            newest = [wanted.cell for wanted in release.cells if wanted.name == name][-1].to_json()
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
