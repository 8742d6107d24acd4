"""Works out what is to be published where, from git and the configuration alone."""

from typing import TYPE_CHECKING, NamedTuple

from wheelkiln.config.accept import if_accepted
from wheelkiln.config.project import Project
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config
from wheelkiln.config.templates import TemplateFields
from wheelkiln.errors import ConfigError
from wheelkiln.matrix.cells import variant_axes
from wheelkiln.matrix.wheel_targets import WheelTarget, read_wheel_matrix
from wheelkiln.model.cell import Cell
from wheelkiln.model.nightly import Nightly
from wheelkiln.repo.change import Change, config_at
from wheelkiln.repo.nightly_labels import nightly_of_commit

from .pypi_frameworks import cuda_mismatches
from .settings import PublishSettings, TargetSettings
from .tables import read_publishing

if TYPE_CHECKING:
    from .decision import ReleaseDecision

SDIST = "sdist"


class ReleasePlan(NamedTuple):
    """What is to be published, as far as git can tell."""

    publishing: PublishSettings
    decision: "ReleaseDecision"
    cells: list[WheelTarget]
    nightly: Nightly | None
    adds_cells: bool
    """Whether named targets get the cells that they lack, although the version is unchanged."""
    drift: str | None
    """Why the project's own wheels can't be among those cells."""
    owed: frozenset[tuple[str, str]] | None = None
    """For a version that was set earlier, each target's name with a cell's id or `SDIST`.

    These were configured when it was set. What was configured later was never due.
    """

    def owes(self, target: TargetSettings, part: str) -> bool:
        """Return whether the release is incomplete while a target lacks a cell or the `SDIST`."""
        return self.owed is None or (target.name, part) in self.owed

    @property
    def name(self) -> str:
        """The name of the publish job: that of its first wheel."""
        return self.publishing.wheels[0]

    @property
    def version(self) -> str | None:
        """The version to publish, with a nightly's suffix. None if no own wheel is released."""
        version = str(self.decision.version) if self.decision.version else None
        return self.nightly.version(version) if self.nightly and version else version

    @property
    def is_due(self) -> bool:
        """Whether the whole release is to be sent, or will be if the index lacks it."""
        return self.decision.action in ("release", "ask the index")

    def cells_of(self, target: TargetSettings) -> list[WheelTarget]:
        """Return the cells that a whole release sends to a target."""
        variant = self.publishing.variant if target.is_main else {}
        names = set(target.wheels)
        return [
            wheel
            for wheel in self.cells
            if wheel.name in names and (wheel.wheel.merge or _is_variant(wheel.cell, variant))
        ]

    def additions(self, target: TargetSettings) -> list[WheelTarget]:
        """Return the cells that a target may get while the version is unchanged."""
        drifted = set(self.publishing.released if self.drift else [])
        wheels = self.cells_of(target) if self.adds_cells and not target.is_main else []
        return [wheel for wheel in wheels if wheel.name not in drifted]

    @property
    def needed(self) -> list[WheelTarget]:
        """The cells that must be built before the publish job runs."""
        choose = self.cells_of if self.is_due else self.additions
        return [wheel for target in self.publishing.targets for wheel in choose(target)]


def plan_release(
    project: Project, request: Request, change: Change, fields: TemplateFields
) -> ReleasePlan:
    """Return the release plan for this change, without using the network."""
    # Late, since it imports `packaging`, and most plans have no publish table.
    from .decision import decide, why_drifted

    publishing = read_publishing(project)
    cells = _configured_cells(project, publishing, fields)
    decision = decide(project, publishing, change, request)
    adds_cells = (
        decision.action in ("unchanged", "ask the index")
        and bool(publishing.named_targets)
        and bool(change.everything or change.edits(_cell_settings))
    )
    released = set(publishing.released)
    own_wheels = [n for target in publishing.named_targets for n in target.wheels if n in released]
    drift = why_drifted(project, own_wheels, decision) if adds_cells and own_wheels else None
    nightly = nightly_of_commit(project, publishing.table.nightly_name) if request.nightly else None
    release = ReleasePlan(publishing, decision, cells, nightly, adds_cells, drift)
    _check_variant(release)
    _check_cudas(release, project.config)
    return release._replace(owed=_owed_parts(project, release, fields))


def _configured_cells(
    project: Project, publishing: PublishSettings, fields: TemplateFields
) -> list[WheelTarget]:
    """Return every cell of a release, whatever the flags of this run narrow them to."""
    return [
        target
        for name in publishing.wheels
        for target in read_wheel_matrix(project, Request(), fields, name).targets
    ]


def _owed_parts(
    project: Project, release: ReleasePlan, fields: TemplateFields
) -> frozenset[tuple[str, str]] | None:
    """Return `ReleasePlan.owed`, or None if that is all that is configured now."""
    commit = release.decision.due_since
    config = config_at(project, commit) if commit else None
    if config is None or config == project.config:
        return None
    project = project._replace(config=config)
    try:
        publishing = read_publishing(project)
        cells = _configured_cells(project, publishing, fields)
    except ConfigError:
        return None

    then = release._replace(publishing=publishing, cells=cells)
    parts = {(target.name, SDIST) for target in publishing.targets if target.table.sdist}
    for target in publishing.targets:
        parts.update((target.name, wheel.id) for wheel in then.cells_of(target))
    return frozenset(parts)


def _is_variant(cell: Cell, variant: dict[str, str]) -> bool:
    """Return whether a cell matches `publish.variant`."""
    spellings = {axis: [value] for axis, value in cell.to_json().items()}
    if cell.framework:
        spellings[cell.framework.name].append(cell.framework.minor)
    # A wheel that lacks an axis has only one variant along it.
    return all(value in spellings.get(axis, [value]) for axis, value in variant.items())


def _check_variant(release: ReleasePlan) -> None:
    """Raise unless `publish.variant` leaves PyPI one wheel for each Python and platform."""
    for target in (t for t in release.publishing.targets if t.is_main):
        cells_by_name: dict[str, list[Cell]] = {name: [] for name in target.wheels}
        for wheel in release.cells_of(target):
            if wheel.wheel.merge:
                cells_by_name.pop(wheel.name, None)
            else:
                cells_by_name[wheel.name].append(wheel.cell)
        for name, cells in cells_by_name.items():
            if cells and len({(cell.python, cell.platform) for cell in cells}) == len(cells):
                continue
            newest = [wheel.cell for wheel in release.cells if wheel.name == name][-1].to_json()
            axes = ", ".join(f'{a} = "{newest[a]}"' for a in variant_axes() if a in newest)
            problem = "leaves several" if cells else "matches no cell"
            raise ConfigError(
                f"PyPI takes one wheel for each Python and platform, and {PUBLISH_TABLE}.variant "
                f"{problem} of {name}. Write it like variant = {{ {axes} }}, or give the wheel "
                "merge = true, so that one file holds them all."
            )


def _check_cudas(release: ReleasePlan, config: Config) -> None:
    """Raise if PyPI would get a wheel for another CUDA than its own framework has."""
    for target in (t for t in release.publishing.targets if t.is_main):
        for problem in cuda_mismatches(release.cells_of(target), config):
            if_accepted(config, "other-cuda", problem, ConfigError)


def _cell_settings(config: Config) -> object:
    """Return the settings that decide which cells each target gets."""
    targets = config.publish.targets if config.publish else {}
    wheels = {name: (wheel.source, wheel.matrix) for name, wheel in config.wheels.items()}
    return targets, wheels, config.matrix
