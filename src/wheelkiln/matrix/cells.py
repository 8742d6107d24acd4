"""Reads a wheel's matrix, and turns its values into cells."""

import re
import sys
from collections.abc import Mapping
from typing import Any

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.config.decode import as_list, as_table, as_text, child
from wheelkiln.config.limits import check_cell_count
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.model.cell import CPU, PLATFORM_ALIASES, Axis, Cell, this_platform

from .expand import Combination, Values, count_cells, expand_with

_CELL_SETTINGS = ("archs", "image")
# Each axis's pattern, whose first group is the value, and an example for messages.
_FORMS = {
    "python": (r"(3\.(?:[89]|[1-9]\d)t?)", "'3.12' or '3.14t'; 3.8 is the oldest"),
    "cuda": (cuda.VERSION_PATTERN, f"'13.0', or '{CPU}' for a cell without CUDA"),
    "platform": (r"(x86_64|aarch64)", "'x86_64' or 'aarch64'"),
    **{name: (f.version_pattern, repr(f.example_version)) for name, f in FRAMEWORKS.items()},
}


def variant_axes() -> tuple[str, ...]:
    """Return the axes that a wheel's local version names."""
    return (*FRAMEWORKS, "cuda")


def version_axes() -> tuple[str, ...]:
    """Return the axes that have a command-line flag: all but the platform."""
    return ("python", *variant_axes())


def read_matrix(
    matrix: dict[str, Any], where: str, flags: Mapping[str, list[str]] = {}
) -> list[Combination]:
    """Check a matrix and expand it. Each list in `flags` replaces the axis of that name."""
    known = (*version_axes(), "platform")
    axes = {}
    for axis, values in matrix.items():
        if axis not in ("include", "exclude"):
            _check_key(axis, where, (*known, "include", "exclude"))
            key = child(where, axis)
            axes[axis] = list(dict.fromkeys(_value(axis, v, key) for v in as_list(values, key)))
            if not values:
                raise ConfigError(f"{key} is empty. List a value, or remove the key.")
    exclude = _entries(matrix, "exclude", where, tuple(axes))
    include = _entries(matrix, "include", where, (*known, *_CELL_SETTINGS))
    chosen = {
        axis: [_value(axis, value, f"--{axis}") for value in values]
        for axis, values in flags.items()
        if values
    }
    check_cell_count(count_cells(matrix | chosen), where)
    combinations = expand_with(axes, exclude, include, chosen)
    if not combinations:
        raise ConfigError(f"{where}.exclude leaves no cell to build. Choose other versions.")
    return combinations


def running_python() -> str:
    """Return this Python's version as the matrix spells it."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    return f"{version}t" if "t" in sys.abiflags else version


def make_cell(values: Mapping[str, Any]) -> Cell:
    """Return the cell with these values. Python and the platform default to this machine's."""
    named = [framework for name, framework in FRAMEWORKS.items() if values.get(name)]
    return Cell(
        values.get("python") or running_python(),
        values.get("platform") or this_platform(),
        Axis(named[0].name, values[named[0].name], named[0].short_name) if named else None,
        None if values.get("cuda") == CPU else values.get("cuda"),
        is_cpu=values.get("cuda") == CPU,
    )


def cell_title(name: str, values: Mapping[str, str]) -> str:
    """Return a name and a cell as people read them: `ops py3.12 torch2.14.1 cuda13.0 x86_64`."""
    frameworks = {axis: framework.short_name for axis, framework in FRAMEWORKS.items()}
    prefixes = {"python": "py", **frameworks, "cuda": "cuda", "platform": ""}
    if values.get("cuda") == CPU:
        prefixes["cuda"] = ""
    parts = [prefix + values[axis] for axis, prefix in prefixes.items() if axis in values]
    return " ".join([name, *parts])


def read_axes(values: dict[str, str], where: str, known: tuple[str, ...]) -> dict[str, str]:
    """Check a table that gives one value for each of some axes."""
    for axis in values:
        _check_key(axis, where, known)
    return {axis: _value(axis, value, child(where, axis)) for axis, value in values.items()}


def _check_key(key: str, where: str, known: tuple[str, ...]) -> None:
    if key not in known:
        raise ConfigError(f"{child(where, key)} is not an axis here. {suggest(key, known)}")


def _entries(matrix: dict[str, Any], name: str, where: str, known: tuple[str, ...]) -> list[Values]:
    """Check and return the entries of a matrix's `include` or `exclude`."""
    where = child(where, name)
    entries = []
    for entry in as_list(matrix.get(name, []), where):
        for key in as_table(entry, f"each entry of {where}"):
            _check_key(key, where, known)
        entries.append({key: _value(key, value, child(where, key)) for key, value in entry.items()})
    return entries


def _value(key: str, value: object, where: str) -> Any:
    """Check one value of an axis or a cell setting, and return it normalised."""
    if key == "archs":
        return cuda.read_archs([as_text(item, where) for item in as_list(value, where)], where)
    text = as_text(value, where).strip()
    if key == "image":
        return text
    if key == "cuda" and text.lower() == CPU:
        return CPU
    pattern, example = _FORMS[key]
    match = re.fullmatch(pattern, PLATFORM_ALIASES.get(text, text), re.ASCII)
    if not match:
        raise ConfigError(f"{where} can't be {text!r}. Write it like {example}.")
    return match[1]
