"""Reads where the extension is installed and where the examples run."""

from typing import NamedTuple

from wheelkiln.config.project import TABLE
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config, Examples, Ext
from wheelkiln.errors import ConfigError
from wheelkiln.model.cell import Cell

from .cells import make_cell, read_axes, version_axes
from .compatibility import why_impossible


class Place(NamedTuple):
    """A cell, an image, or both. With neither, it is the active environment."""

    cell: Cell | None
    image: str | None

    def cell_json(self) -> dict[str, str]:
        return self.cell.to_json() if self.cell else {}


def ext_place(config: Config, request: Request) -> Place:
    """Return where `[tool.wheelkiln.ext]` says to install."""
    return _place(config, request, config.ext or Ext(), "ext")


def examples_place(config: Config, request: Request) -> Place:
    """Return where the examples run: in their own place, or else in the extension's."""
    if config.examples.cell is None and not config.examples.image:
        return ext_place(config, request)
    return _place(config, request, config.examples, "examples")


def _place(config: Config, request: Request, table: Ext | Examples, name: str) -> Place:
    where = f"{TABLE}.{name}"
    cell = None if table.cell is None else _read_cell(table.cell, f"{where}.cell", config)
    in_container = request.runtime == "container"
    image = request.image or table.image or (config.image if cell or in_container else None)
    if in_container and not (cell or image):
        raise ConfigError(f"--runtime container needs an image. Give --image, or {where}.image.")
    return Place(cell, image)


def _read_cell(table: dict[str, str], where: str, config: Config) -> Cell:
    values = read_axes(table, where, version_axes())
    if impossible := why_impossible(values, config):
        raise ConfigError(f"{where}: {impossible}.")
    return make_cell(values)
