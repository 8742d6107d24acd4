"""Matches the cells of an image with those of a wheel, and of one wheel with another's."""

from collections.abc import Iterable
from functools import cache

from wheelkiln.model.cell import Cell, docker_platform
from wheelkiln.model.plan import Job

from .wheel_targets import WheelTarget


def image_matches_wheel(image: Job, wheel: Job) -> bool:
    """Return whether two jobs agree on the platform, and to the minor version on shared axes.

    A nested axis counts by its last part: an image's `image.cuda = 13.0.1` matches a wheel's
    `cuda = 13.0`.
    """
    for key, version in image.cell.items():
        axis = key.rpartition(".")[2]
        if axis != "platform" and _minor(version) != _minor(wheel.cell.get(axis, version)):
            return False
    platforms = image.placement.platforms
    return not platforms or docker_platform(wheel.cell["platform"]) in platforms


def closest_cells(
    cell: Cell, targets: Iterable[WheelTarget], *, any_python: bool
) -> list[WheelTarget]:
    """Return the targets that agree best with `cell`, on the platform and on the axes of both.

    With `any_python`, another Python's cell will do, as it does for a pure wheel.
    """
    by_differences: dict[tuple[bool, ...], dict[str, WheelTarget]] = {}
    for target in targets:
        other = target.cell
        if other.platform != cell.platform or not (any_python or other.python == cell.python):
            continue
        pairs = list(zip(_versions(cell), _versions(other), strict=True))
        if not any(ours and theirs and ours != theirs for ours, theirs in pairs):
            differences = (other.python != cell.python, *(ours != theirs for ours, theirs in pairs))
            by_differences.setdefault(differences, {}).setdefault(other.local_version, target)
    return list(by_differences[min(by_differences)].values()) if by_differences else []


@cache
def _versions(cell: Cell) -> tuple[str | None, str | None]:
    """Return a cell's framework with its minor version, and its CUDA."""
    framework = cell.framework.name + cell.framework.minor if cell.framework else None
    return framework, cell.to_json().get("cuda")


@cache
def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
