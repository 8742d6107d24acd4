"""Expands a matrix by GitHub's rules for axes, `exclude` and `include`."""

import math
from collections.abc import Mapping, Sequence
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
    cells = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    cells = [cell for cell in cells if cell and not any(_covers(rule, cell) for rule in exclude)]

    added = []
    for entry in include:
        # An entry extends every combination whose own axes it leaves as they are.
        own = {axis: value for axis, value in entry.items() if axis in axes}
        extended = [cell for cell in cells if own.items() <= cell.items()]
        for cell in extended:
            cell.update(entry)
        if not extended:
            added.append(Combination(dict(entry), explicit=True))
    return [*(Combination(cell, explicit=False) for cell in cells), *added]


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
