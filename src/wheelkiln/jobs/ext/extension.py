"""Reads `[tool.wheelkiln.ext]`."""

from typing import NamedTuple

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.config.globs import escape
from wheelkiln.config.project import (
    TABLE,
    Project,
    check_variables,
    examples_root,
    folder_in_project,
)
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config, Ext
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix.places import Place

WHERE = f"{TABLE}.ext"
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "**/CMakeLists.txt", "**/meson.build")
NATIVE_SUFFIXES = (*cuda.SOURCE_SUFFIXES, ".cmake")


class Extension(NamedTuple):
    """The ext table, with where it is installed and for which architectures."""

    table: Ext
    source: str
    """From the project's root, with a final slash."""
    place: Place
    archs: list[Arch] | None
    wheel: str | None
    """The name of the first wheel that has the same source."""


def default_paths(config: Config) -> list[str]:
    """Return patterns for the source's build files and native code, without the examples."""
    source = folder_in_project((config.ext or Ext()).source, f"{WHERE}.source")
    names = [*_BUILD_FILES, *(f"**/*{suffix}" for suffix in NATIVE_SUFFIXES)]
    examples = examples_root(config)
    below_source = examples != source and examples.startswith(source)
    paths = [escape(source) + name for name in names]
    return [*paths, f"!{escape(examples)}**"] if below_source else paths


def read_extension(project: Project, request: Request, place: Place) -> Extension:
    """Check the ext table, and apply the command line's flags to it."""
    table = project.config.ext or Ext()
    check_variables([table.variable, *table.env, *table.pass_env], WHERE)
    key = "--archs" if request.archs else f"{WHERE}.archs"
    listed = request.archs or table.archs
    archs = None if listed is None else cuda.read_archs(listed, key)
    if archs and place.cell:
        cuda.check_archs(archs, place.cell.cuda, project.config, key)
    source = folder_in_project(table.source, f"{WHERE}.source")
    wheels = project.config.wheels.items()
    same = (name for name, wheel in wheels if project.root / wheel.source == project.root / source)
    return Extension(table, source, place, archs, next(same, None))
