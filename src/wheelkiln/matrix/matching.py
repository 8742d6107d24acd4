"""Matches the cells of an image with those of a wheel."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from wheelkiln.model.cell import docker_platform
from wheelkiln.model.plan import Job


class CellMatcher:
    """Pairs the candidate jobs of images and wheels, once for each image and wheel.

    Two jobs match if they agree on the platform, and to the minor version on every axis that both
    have. A nested axis counts by its last part: an image's `image.cuda = 13.0.1` matches a
    wheel's `cuda = 13.0`.
    """

    def __init__(self) -> None:
        self._partners: dict[tuple[str, str], dict[str, list[Job]]] = {}

    def partners(self, job: Job, images: Sequence[Job], wheels: Sequence[Job]) -> list[Job]:
        """Return the wheels that match an image's job, or the images that match a wheel's."""
        key = (images[0].name, wheels[0].name)
        if key not in self._partners:
            partners = self._partners[key] = defaultdict[str, list[Job]](list)
            for image, wheel in _pairs(images, wheels):
                partners[image.id].append(wheel)
                partners[wheel.id].append(image)
        return self._partners[key][job.id]


def _pairs(images: Sequence[Job], wheels: Sequence[Job]) -> Iterator[tuple[Job, Job]]:
    """Yield the matching pairs, ordered by image and then by wheel."""
    index = _WheelIndex(wheels)
    for image in images:
        versions = [
            (axis, _minor(value))
            for key, value in image.cell.items()
            if (axis := key.rpartition(".")[2]) != "platform"
        ]
        platforms = image.placement.platforms
        for wheel in index.find(versions):
            if not platforms or docker_platform(wheel.cell["platform"]) in platforms:
                yield image, wheel


class _WheelIndex:
    """Looks a wheel's cells up by their versions, so that matching is not quadratic."""

    def __init__(self, wheels: Sequence[Job]) -> None:
        self._wheels = wheels
        # Cells from `include` may have other axes than the rest.
        self._by_axes: defaultdict[frozenset[str], list[int]] = defaultdict(list)
        for position, wheel in enumerate(wheels):
            self._by_axes[frozenset(wheel.cell)].append(position)
        self._tables: dict[Hashable, dict[tuple[str, ...], list[int]]] = {}

    def find(self, versions: list[tuple[str, str]]) -> list[Job]:
        """Return the cells that have each of these minor versions, or lack its axis."""
        positions = []
        for own_axes in self._by_axes:
            shared = [(axis, version) for axis, version in versions if axis in own_axes]
            table = self._table(own_axes, tuple(axis for axis, _ in shared))
            positions += table.get(tuple(version for _, version in shared), [])
        return [self._wheels[position] for position in sorted(positions)]

    def _table(
        self, own_axes: frozenset[str], axes: tuple[str, ...]
    ) -> dict[tuple[str, ...], list[int]]:
        if (own_axes, axes) not in self._tables:
            table = self._tables[own_axes, axes] = defaultdict[tuple[str, ...], list[int]](list)
            for position in self._by_axes[own_axes]:
                cell = self._wheels[position].cell
                table[tuple(_minor(cell[axis]) for axis in axes)].append(position)
        return self._tables[own_axes, axes]


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
