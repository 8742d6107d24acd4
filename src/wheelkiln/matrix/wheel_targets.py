"""Decides every setting of a wheel in each of its cells."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.libraries import check_library_names
from wheelkiln.config.accept import if_accepted
from wheelkiln.config.constraints import read_constraints
from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import SourceSpec, parse_source
from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.config.wheels import find_wheel, wheel_key
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.launcher.api import Arch
from wheelkiln.model.cell import Cell
from wheelkiln.model.nightly import Nightly

from .cells import cell_title, make_cell, read_matrix, version_axes
from .compatibility import unknown_version_warnings, why_impossible


class WheelTarget(NamedTuple):
    """One wheel in one cell."""

    name: str
    wheel: Wheel
    source: SourceSpec
    cell: Cell
    archs: list[Arch]
    default_archs: bool
    image: str | None
    builder: str = ""
    build_args: Mapping[str, str] = {}
    varying_axes: tuple[str, ...] = ()
    """The axes on which the cells that could share this cell's kernels differ."""
    nightly: Nightly | None = None
    has_other_image: bool = False
    """Whether `--image` replaces the table's image or builder."""
    constraints: str = ""
    """The text of the file that `build-constraints` names."""

    @property
    def id(self) -> str:
        return f"wheel-{self.name}-{self.cell.label}"

    @property
    def merge_id(self) -> str:
        """The id of the job that merges this cell with the others of its Python and platform."""
        return f"merge-{self.name}-py{self.cell.python}-{self.cell.platform}"

    @property
    def title(self) -> str:
        return cell_title(self.name, self.cell.to_json())

    @property
    def missing_features(self) -> str:
        """The left-out features as a local version, so that a slim wheel is seen to be one."""
        return ".".join(f"no{name.replace('-', '')}" for name in self.wheel.without)


class WheelMatrix(NamedTuple):
    """A wheel's expanded matrix."""

    targets: list[WheelTarget]
    dropped: list[tuple[dict[str, str], str]]
    """Each cell that can't exist, with the reason."""
    warnings: list[str]


def read_wheel_source(
    project: Project, name: str, override: str | None, scope: Scope
) -> SourceSpec:
    """Parse a wheel's source, or `--source` in its place. A source may be a template."""
    if override:
        return parse_source(override, project.root, "--source")
    text, where = find_wheel(project, name, None).source, f"{wheel_key(name)}.source"
    if not (project.root / text).exists():
        text = scope.render(text, where)
    return parse_source(text, project.root, where)


def matrix_of(config: Config, wheel: Wheel) -> dict[str, Any]:
    """Return a wheel's own matrix, or else the table's."""
    return config.matrix if wheel.matrix is None else wheel.matrix


def read_wheel_matrix(
    project: Project, request: Request, fields: TemplateFields, name: str
) -> WheelMatrix:
    """Expand one wheel's matrix, with the command line's flags applied."""
    config, wheel = project.config, find_wheel(project, name, request.source)
    source = read_wheel_source(project, name, request.source, Scope(fields))
    _check_keys(wheel, wheel_key(name))
    where = f"{TABLE}.matrix" if wheel.matrix is None else f"{wheel_key(name)}.matrix"
    matrix = matrix_of(config, wheel)
    archs_key = "--archs" if request.archs else f"{wheel_key(name)}.archs"
    listed = request.archs or wheel.archs
    own_archs = None if listed is None else cuda.read_archs(listed, archs_key)

    by_file: dict[tuple[str, ...], WheelTarget] = {}
    dropped, warnings = [], []
    for values, explicit in read_matrix(matrix, where, request.axes):
        cell = make_cell(values)
        if impossible := why_impossible(values, config):
            if explicit:
                raise ConfigError(f"{where}.include: {impossible}.")
            frameworks = {axis: values[axis] for axis in FRAMEWORKS if axis in values}
            dropped.append((cell.to_json() | frameworks, impossible))
            continue

        chosen = own_archs if request.archs else values.get("archs", own_archs)
        archs = (chosen or cuda.default_archs(cell.cuda, cell.platform)) if cell.cuda else []
        cuda.check_archs(archs, cell.cuda, config, archs_key)
        configured_image = values.get("image") or wheel.image or config.image
        image = request.image or configured_image
        builder = "" if request.image else wheel.builder
        target = WheelTarget(name, wheel, source, cell, archs, chosen is None, image, builder)
        has_other_image = (image, builder) != (configured_image, wheel.builder)
        _add_target(by_file, target._replace(has_other_image=has_other_image), where)
        warnings += unknown_version_warnings(cell, config)

    if not by_file:
        reasons = "; ".join(dict.fromkeys(reason for _, reason in dropped))
        raise ConfigError(f"{where}: no cell of {name} can be built: {reasons}.")
    if own_archs and not any(target.archs for target in by_file.values()):
        problem = f"{archs_key} has no effect, since {where} has no cuda axis."
        # The flag is for every wheel of the run, and only some may have kernels.
        warnings.append(
            problem if request.archs else if_accepted(config, "unused-key", problem, ConfigError)
        )
    if wheel.merge:
        _check_mergeable([target.cell for target in by_file.values()], wheel_key(name))

    siblings = {target.cell for target in by_file.values()}
    if any(values for axis, values in request.axes.items() if axis != "cuda"):
        # The next run may build the cells that the flags left out.
        siblings |= {make_cell(combination.values) for combination in read_matrix(matrix, where)}
    varying = _varying_axes(siblings)
    constraints = read_constraints(project.root, wheel, wheel_key(name))
    targets = [
        target._replace(
            varying_axes=varying[target.cell.cuda, target.cell.platform],
            build_args=_build_args(target, fields),
            constraints=constraints,
        )
        for target in by_file.values()
    ]
    return WheelMatrix(targets, dropped, warnings)


def _add_target(
    by_file: dict[tuple[str, ...], WheelTarget], target: WheelTarget, where: str
) -> None:
    """Add a target, unless another one would give a wheel of the same file name."""
    cell = target.cell
    other = by_file.setdefault((cell.python, cell.local_version, cell.platform), target)
    if other != target:
        raise ConfigError(
            f"{where}: two cells of {target.name} would share a file name (+{cell.local_version}, "
            f"Python {cell.python}): {other.id} and {target.id}. Keep one: a wheel serves "
            "every patch release of its framework, and holds any number of archs."
        )


def _check_mergeable(cells: list[Cell], where: str) -> None:
    if len({cell.framework and cell.framework.name for cell in cells}) > 1:
        raise ConfigError(
            f"{where}.merge: a merged wheel requires one framework, and these cells differ in "
            "theirs. Give each framework a table of its own."
        )
    if not all(cell.local_version for cell in cells):
        raise ConfigError(
            f"{where}.merge joins the cells of several CUDA or framework versions, and a cell of "
            "this matrix has neither. Add that axis, or remove the key."
        )


def _varying_axes(cells: set[Cell]) -> dict[tuple[str | None, str], tuple[str, ...]]:
    """Return, for each CUDA and platform, the axes on which its cells differ."""
    groups: defaultdict[tuple[str | None, str], list[dict[str, str]]] = defaultdict(list)
    for cell in cells:
        groups[cell.cuda, cell.platform].append(cell.to_json())
    return {
        key: tuple(
            axis for axis in version_axes() if len({values.get(axis) for values in group}) > 1
        )
        for key, group in groups.items()
    }


def _build_args(target: WheelTarget, fields: TemplateFields) -> dict[str, str]:
    if not target.wheel.build_args:
        return {}
    scope = Scope(fields, {**target.cell.to_json(), "archs": " ".join(map(str, target.archs))})
    where = f"{wheel_key(target.name)}.build-args"
    return {key: scope.render(text, where) for key, text in target.wheel.build_args.items()}


def _check_keys(wheel: Wheel, where: str) -> None:
    """Refuse what would otherwise fail, or be ignored, after the build."""
    check_library_names(wheel.cuda_libraries, f"{where}.cuda-libraries")
    for name, text in wheel.replace_dependencies.items():
        if text and not _is_requirement(text):
            raise ConfigError(
                f"{where}.replace-dependencies: {text!r} is not a requirement. Write it with the "
                f'package\'s name, as in {name} = "{name}>=1.0", or write "" to remove it.'
            )
    if wheel.share_device_code and not wheel.merge:
        raise ConfigError(f"{where}.share-device-code is for a merged wheel. Add merge = true.")
    if wheel.config_settings and (wheel.build_command or wheel.dockerfile):
        raise ConfigError(
            f"{where}.config-settings are for the package's backend, which build-command and "
            "dockerfile replace. Remove one of the keys."
        )


def _is_requirement(text: str) -> bool:
    # Imported late: few tables have the key, and planning should not pay for the parser.
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement:
        return False
    return True
