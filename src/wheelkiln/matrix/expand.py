"""Expands a matrix by GitHub's rules for axes, `exclude` and `include`."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

Values = dict[str, Any]


class Combination(NamedTuple):
    values: Values
    explicit: bool
    """Whether `include` wrote it out, as opposed to a product of the axes."""


def count_cells(matrix: Mapping[str, Any]) -> int:
    """Return the most cells that a matrix can have, without expanding or checking it."""
    lists = {key: values for key, values in matrix.items() if isinstance(values, list)}
    lengths = [len(values) for key, values in lists.items() if key not in ("include", "exclude")]
    return math.prod(lengths) + len(lists.get("include", []))


def expand(
    axes: Mapping[str, Sequence[Any]], exclude: Sequence[Values], include: Sequence[Values]
) -> list[Combination]:
    """Return every combination of the axes, with `exclude` and then `include` applied."""
    grid = _Grid(axes)
    originals = {point: grid.values_at(point) for point in grid.points({}, _covers)}
    for rule in exclude:
        for point in grid.points(rule, _covers):
            originals.pop(point, None)
    added = []
    for entry in include:
        # An entry extends every combination whose own axes it leaves as they are.
        extended = [originals[p] for p in grid.points(entry, operator.eq) if p in originals]
        for values in extended:
            values.update(entry)
        if not extended:
            added.append(Combination(dict(entry), explicit=True))
    return [*(Combination(values, explicit=False) for values in originals.values()), *added]


class _Grid:
    """The product of the axes. A point holds one position on each axis.

    A rule is looked up axis by axis, so it costs the cells that it matches and not all cells.
    """

    def __init__(self, axes: Mapping[str, Sequence[Any]]) -> None:
        self._axes = axes
        self._positions_of_text: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        for axis, values in axes.items():
            for position, value in enumerate(values):
                if isinstance(value, str):
                    self._positions_of_text[axis, value].append(position)

    def values_at(self, point: tuple[int, ...]) -> Values:
        pairs = zip(self._axes.items(), point, strict=True)
        return {axis: values[position] for (axis, values), position in pairs}

    def points(self, rule: Values, agrees: Callable[[Any, Any], bool]) -> Iterable[tuple[int, ...]]:
        """Return the points that agree with the rule on every axis that it names."""
        if not self._axes:
            return []
        return product(*(self._positions(axis, rule, agrees) for axis in self._axes))

    def _positions(
        self, axis: str, rule: Values, agrees: Callable[[Any, Any], bool]
    ) -> Sequence[int]:
        values = self._axes[axis]
        if axis not in rule:
            return range(len(values))
        if isinstance(rule[axis], str):
            return self._positions_of_text[axis, rule[axis]]
        return [position for position, value in enumerate(values) if agrees(rule[axis], value)]


def _covers(rule: Any, value: Any) -> bool:
    """Return whether an `exclude` rule matches a value. A rule may name part of a nested value."""
    if isinstance(rule, dict) and isinstance(value, dict):
        return all(_covers(part, value.get(key)) for key, part in rule.items())
    return bool(rule == value)


def expand_with(
    axes: Mapping[str, Sequence[Any]],
    exclude: Sequence[Values],
    include: Sequence[Values],
    chosen: Mapping[str, Sequence[Any]],
) -> list[Combination]:
    """Expand a matrix in which flags replace some lists, keeping only the `chosen` values."""
    replaced = {key: chosen.get(key, values) for key, values in axes.items()}
    cells = expand(replaced, exclude, include) if axes or include else [Combination({}, False)]
    for key, values in chosen.items():
        present = [cell for cell in cells if cell.values.get(key) in values]
        missing = [v for v in values if all(cell.values[key] != v for cell in present)]
        # A key that only `include` sets, or nothing does, has no list to replace.
        new = [
            cell._replace(values={**cell.values, key: value})
            for value in (missing if key not in axes else [])
            for cell in cells
        ]
        cells = present + new
    return cells
