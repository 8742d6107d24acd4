"""Works out the edit that brings a project's matrices up to the frameworks' newest releases."""

from copy import deepcopy
from typing import Any, NamedTuple

from packaging.version import Version

from wheelkiln.config.project import Project, read_project
from wheelkiln.config.release import PUBLISH_TABLE, released_wheels
from wheelkiln.config.request import Request
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks.base import Framework
from wheelkiln.matrix.cells import variant_axes
from wheelkiln.matrix.wheel_targets import WheelTarget, read_wheel_matrix
from wheelkiln.repo.template_fields import read_template_fields

from .matrices import Matrix, compat_entry, minors_in, upgradable_frameworks, widened
from .releases import FoundRelease, find_releases, in_order
from .table_file import rewritten


class Proposal(NamedTuple):
    """What an upgrade would change."""

    releases: list[tuple[str, FoundRelease]]
    """Each release that is new to a matrix, with its framework's name."""
    new_cells: list[WheelTarget]
    pyproject: bytes | None
    """The file's new content, or None if it stays as it is."""
    notes: list[str]


def propose_upgrade(project: Project) -> Proposal:
    """Ask the indexes what exists, and return the edit. Nothing is written."""
    before, table = _cells(project), deepcopy(project.table)
    wheels = table.get("wheels", {}).values()
    matrices = [owner["matrix"] for owner in (table, *wheels) if "matrix" in owner]
    frameworks = upgradable_frameworks(project.config)
    if not any(framework.name in matrix for framework in frameworks for matrix in matrices):
        names = " or ".join(framework.name for framework in frameworks)
        raise ConfigError(f"no matrix in pyproject.toml has a {names} axis to upgrade. Add one.")
    notes: list[str] = []
    releases = [
        (framework.name, release)
        for framework in frameworks
        if (own := [matrix for matrix in matrices if framework.name in matrix])
        for release in _upgrade(project, framework, table, own, notes)
    ]
    if table == project.table:
        return Proposal([], [], None, notes)
    content = (project.root / "pyproject.toml").read_bytes()
    if read_project(project.root, content).table != project.table:
        raise ConfigError("pyproject.toml was edited while the indexes were asked. Run this again.")
    try:
        after = _cells(read_project(project.root, rewritten(content, table)))
    except ConfigError as error:
        raise ConfigError(f"the upgrade is not made, because of this: {error}") from None
    _keep_variant(project, table, before, after, notes)
    known = {target.id for target in before}
    new_cells = [target for target in after if target.id not in known]
    return Proposal(releases, new_cells, rewritten(content, table), notes)


def _upgrade(
    project: Project,
    framework: Framework,
    table: dict[str, Any],
    matrices: list[Matrix],
    notes: list[str],
) -> list[FoundRelease]:
    """Add a framework's releases to the matrices and to `compat`. Return those that are new."""
    axis, config = framework.name, project.config
    in_use = {minor for matrix in matrices for minor in minors_in(matrix, axis)}
    behind = in_order(minors_in(matrix, axis)[-1] for matrix in matrices)[0]
    releases = find_releases(framework, config, behind, notes)
    for release in releases:
        if entry := compat_entry(framework, config, release, is_new=release.minor not in in_use):
            versions = table.setdefault("compat", {}).setdefault(axis, {})
            versions.setdefault(release.minor, {}).update(entry)
    for matrix in matrices:
        matrix.update(widened(matrix, axis, releases))
    return [release for release in releases if Version(release.minor) > Version(behind)]


def _cells(project: Project) -> list[WheelTarget]:
    fields = read_template_fields(project, Request())
    matrices = (read_wheel_matrix(project, Request(), fields, n) for n in project.config.wheels)
    return [target for matrix in matrices for target in matrix.targets]


def _keep_variant(
    project: Project,
    table: dict[str, Any],
    before: list[WheelTarget],
    after: list[WheelTarget],
    notes: list[str],
) -> None:
    """Name the variant that PyPI has been getting, if the new cells would leave that open."""
    publish = project.config.publish
    if not (publish and publish.pypi):
        return
    released = released_wheels(project, publish)

    def variants(targets: list[WheelTarget]) -> list[dict[str, str]]:
        cells = (target.cell.to_json() for target in targets if target.name in released)
        found = [{axis: cell[axis] for axis in variant_axes() if axis in cell} for cell in cells]
        return [
            variant
            for variant in found
            if all(f"{variant.get(a, v)}.".startswith(f"{v}.") for a, v in publish.variant.items())
        ]

    old = variants(before)
    if old and any(variant not in old for variant in variants(after)):
        table["publish"]["variant"] = max(old, key=len) | publish.variant
        notes.append(
            f"PyPI gets the same variant as before, which {PUBLISH_TABLE}.variant now names"
        )
