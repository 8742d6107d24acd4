"""Which wheels to build, for which cells, and why."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import msgspec

from wheelkiln.config.decode import child
from wheelkiln.config.project import TABLE, Project, normalise, read_wheel, recipes
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import SourceSpec, guess_name, parse_source, watched_paths
from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix import cells
from wheelkiln.matrix.cells import Cell
from wheelkiln.model.nightly import Nightly
from wheelkiln.model.plan import Job, Plan, Skipped
from wheelkiln.repo.change import Change


class WheelTarget(NamedTuple):
    """One wheel in one cell, with every setting decided."""

    name: str
    wheel: Wheel
    source: SourceSpec
    cell: Cell
    archs: list[Arch]
    default_archs: bool
    image: str | None
    varying_axes: tuple[str, ...] = ()
    """In which other cells of the wheel differ from this one, though they could share kernels."""
    nightly: Nightly | None = None
    builder: str = ""
    build_args: Mapping[str, str] = {}

    @property
    def id(self) -> str:
        return f"wheel-{self.name}-{self.cell.label}"

    @property
    def missing_features(self) -> str:
        """For the local version, so that a slim wheel can't pass for a full one."""
        return ".".join(f"no{name.replace('-', '')}" for name in self.wheel.without)


def why_changed(project: Project, change: Change, facts: TemplateFields) -> dict[str, str]:
    """Of the wheels that are built by default."""
    reasons = {}
    for name, wheel in project.config.wheels.items():
        scope = Scope(facts)
        if wheel.default:
            paths = watched_paths(project, wheel, _source(project, Request(), name, wheel, scope))
            chosen = next((f"{key} was set" for key in facts.chosen if key in scope.used), None)
            settings = partial(_settings, name=name, inputs=sorted(scope.used))
            if reason := change.touches(paths) or change.edits(settings) or chosen:
                reasons[name] = reason
    return reasons


def read_targets(
    plan: Plan,
    project: Project,
    request: Request,
    facts: TemplateFields,
    wheels: Mapping[str, Wheel],
) -> dict[str, WheelTarget]:
    """By id. Cells that are dropped, and warnings, go into the plan."""
    targets = {}
    for name, wheel in wheels.items():
        source = _source(project, request, name, wheel, Scope(facts))
        for target in _targets(plan, project, request, name, wheel, source):
            archs = " ".join(map(str, target.archs))
            scope = Scope(facts, {**target.cell.to_json(), "archs": archs})
            where = f"{_where(name)}.build-args"
            arguments = {key: scope.render(text, where) for key, text in wheel.build_args.items()}
            builder = "" if request.image else wheel.builder
            targets[target.id] = target._replace(builder=builder, build_args=arguments)
    return targets


def plan_wheels(plan: Plan, targets: Mapping[str, WheelTarget], reasons: Mapping[str, str]) -> None:
    plan.jobs += [
        Job(id, "wheel", target.name, target.cell.to_json(), [], reasons[target.name])
        for id, target in targets.items()
        if target.name in reasons
    ]


def _source(
    project: Project, request: Request, name: str, wheel: Wheel, scope: Scope
) -> SourceSpec:
    where = "--source" if request.source else f"{_where(name)}.source"
    is_template = not request.source and not (project.root / wheel.source).exists()
    text = scope.render(wheel.source, where) if is_template else wheel.source
    return parse_source(text, project.root, where)


def _where(name: str) -> str:
    return child(f"{TABLE}.wheels", name)


def choose(project: Project, request: Request) -> dict[str, Wheel]:
    """Those that were named, or else those that are built by default."""
    configured = project.config.wheels
    names = request.names
    if request.source and len(names) > 1:
        raise ConfigError("--source replaces one wheel's source. Name one wheel, or none.")
    if request.source and not names:
        names = [guess_name(parse_source(request.source, project.root, "--source"))]
    chosen = {} if names else {name: w for name, w in configured.items() if w.default}
    spelling = {normalise(name): name for name in configured}
    for asked in names:
        name = spelling.get(normalise(asked), asked)
        if name not in configured and not request.source and normalise(name) not in recipes():
            raise ConfigError(
                f"no wheel is named {name!r}. {suggest(name, {*configured, *recipes()})}"
            )
        wheel = configured.get(name) or read_wheel(
            name, {"source": request.source} if request.source else {}
        )
        chosen[name] = msgspec.structs.replace(wheel, source=request.source or wheel.source)
    return chosen


def _targets(
    plan: Plan, project: Project, request: Request, name: str, wheel: Wheel, source: SourceSpec
) -> list[WheelTarget]:
    config = project.config
    where = f"{TABLE}.matrix" if wheel.matrix is None else f"{_where(name)}.matrix"
    matrix = config.matrix if wheel.matrix is None else wheel.matrix
    archs_key = "--archs" if request.archs else f"{_where(name)}.archs"
    listed = request.archs or wheel.archs
    own_archs = None if listed is None else cells.read_archs(listed, archs_key)
    by_file: dict[tuple[str, ...], WheelTarget] = {}
    dropped = []
    for values, explicit in cells.read_matrix(matrix, where, request):
        cell = cells.make_cell(values)
        if impossible := cells.why_impossible(cell, config.compat):
            if explicit:
                raise ConfigError(f"{where}.include: {impossible}.")
            dropped.append(Skipped("wheel", name, impossible, cell.to_json()))
            continue
        archs = own_archs if request.archs else values.get("archs", own_archs)
        is_default = archs is None
        archs = (archs or cells.default_archs(cell.cuda)) if cell.cuda else []
        cells.check_archs(archs, cell, config.compat, archs_key)
        image = request.image or values.get("image") or wheel.image or config.image
        target = WheelTarget(name, wheel, source, cell, archs, is_default, image)
        other = by_file.setdefault((cell.python, cell.local_version, cell.platform), target)
        if other != target:
            raise ConfigError(
                f"{where}: two cells of {name} would share a file name (+{cell.local_version}, "
                f"Python {cell.python}): {other.id} and {target.id}. Keep one: a wheel serves "
                "every patch release of its framework, and holds any number of archs."
            )
        plan.warnings += [
            w for w in cells.unknown_versions(cell, config.compat) if w not in plan.warnings
        ]
    if not by_file:
        reasons = "; ".join(dict.fromkeys(skipped.reason for skipped in dropped))
        raise ConfigError(f"{where}: no cell of {name} can be built: {reasons}.")
    if own_archs and not any(target.archs for target in by_file.values()):
        plan.warnings.append(f"{archs_key} has no effect, since {where} has no cuda axis")
    plan.skipped += dropped
    siblings = {target.cell for target in by_file.values()}
    if request.python or request.torch or request.tensorflow:
        # The cells that the flags left out may be built by the next run.
        siblings |= {cells.make_cell(c.values) for c in cells.read_matrix(matrix, where, Request())}
    return _with_varying_axes(list(by_file.values()), siblings)


def _with_varying_axes(targets: list[WheelTarget], siblings: set[Cell]) -> list[WheelTarget]:
    values: defaultdict[tuple[str, str | None, str], set[str | None]] = defaultdict(set)
    for cell in siblings:
        values["python", cell.cuda, cell.platform].add(cell.python)
        values["torch", cell.cuda, cell.platform].add(cell.torch)
        values["tensorflow", cell.cuda, cell.platform].add(cell.tensorflow)

    def varying(cell: Cell) -> tuple[str, ...]:
        return tuple(
            a
            for a in ("python", "torch", "tensorflow")
            if len(values[a, cell.cuda, cell.platform]) > 1
        )

    return [target._replace(varying_axes=varying(target.cell)) for target in targets]


def _settings(config: Config, name: str, inputs: list[str]) -> object:
    wheel = config.wheels.get(name)
    matrix = config.matrix if wheel and wheel.matrix is None else None
    defaults = [config.inputs.get(key) for key in inputs]
    return wheel, matrix, config.runtime, config.image, config.torch_index, config.compat, defaults
