"""Says which cells can exist, from the version data of the frameworks and of CUDA."""

from collections.abc import Mapping
from typing import Any

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.config.compat import CompatTable
from wheelkiln.config.decode import child
from wheelkiln.config.project import TABLE
from wheelkiln.config.schema import Config, Table
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import FrameworkRelease
from wheelkiln.model.cell import Axis, Cell

from .cells import make_cell


def compat_tables() -> dict[str, CompatTable[Table]]:
    """Return the version data of every axis that has any."""
    tables = {name: framework.compat for name, framework in FRAMEWORKS.items()}
    return {**tables, "cuda": cuda.COMPAT}


def check_compat_overrides(config: Config) -> None:
    """Refuse unknown keys and wrong values in `[tool.wheelkiln.compat]`."""
    for axis in config.compat:
        tables = compat_tables()
        if axis not in tables:
            key = child(f"{TABLE}.compat", axis)
            raise ConfigError(f"{key} is not a known key. {suggest(axis, tables)}")
        tables[axis].entries(config)


def why_impossible(values: Mapping[str, Any], config: Config) -> str | None:
    """Return why no cell with these values can be built, if none can."""
    named = [name for name in FRAMEWORKS if values.get(name)]
    if len(named) > 1:
        return f"a cell has {named[0]} or {named[1]}, and not both"
    cell = make_cell(values)
    if cell.framework:
        release = _release(cell.framework, config)
        has_own_list = cell.platform == "aarch64" and release.aarch64_cuda is not None
        for label, value, known in (
            ("CUDA", cell.cuda, release.aarch64_cuda if has_own_list else release.cuda),
            ("Python", cell.python, release.python),
        ):
            if value and known is not None and value not in known:
                name = f"{cell.framework.name} {cell.framework.version}"
                if has_own_list and label == "CUDA":
                    name += " on aarch64"
                return f"{name} has no build for {label} {value}, only {', '.join(known)}"
    if cell.cuda and not cuda.exists(cell.cuda, config):
        return f"there is no CUDA {cell.cuda}"
    return None


def unknown_version_warnings(cell: Cell, config: Config) -> list[str]:
    """Return a warning for each version in the cell on which there is no data."""
    unknown = []
    if cell.framework:
        release = _release(cell.framework, config)
        if release.cuda is None and release.python is None:
            unknown.append(f"{cell.framework.name} {cell.framework.minor}")
    if cell.cuda and cuda.COMPAT.get(config, cell.cuda) is None:
        unknown.append(f"CUDA {cell.cuda}")
    return [f"there is no compatibility data for {name}; it is tried as given" for name in unknown]


def _release(axis: Axis, config: Config) -> FrameworkRelease:
    return FRAMEWORKS[axis.name].compat.get(config, axis.minor) or FrameworkRelease()
