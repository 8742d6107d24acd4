"""Whether the extension is to be compiled, and why."""

from typing import NamedTuple

import msgspec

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
from wheelkiln.matrix import cells
from wheelkiln.matrix.places import Place
from wheelkiln.model.plan import Job, Plan
from wheelkiln.repo.change import Change

WHERE = f"{TABLE}.ext"
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "**/CMakeLists.txt", "**/meson.build")
_NATIVE_SUFFIXES = "c cc cpp cxx cu cuh h hh hpp hxx inc inl pyx pxd cmake"


class Extension(NamedTuple):
    table: Ext
    source: str
    """From the project's root, with a final slash."""
    place: Place
    archs: list[Arch] | None


def default_paths(config: Config) -> list[str]:
    """The source's build files and native code, less the examples' own."""
    source = folder_in_project((config.ext or Ext()).source, f"{WHERE}.source")
    names = [*_BUILD_FILES, *(f"**/*.{suffix}" for suffix in _NATIVE_SUFFIXES.split())]
    examples = examples_root(config)
    below_source = examples != source and examples.startswith(source)
    return [escape(source) + name for name in names] + [f"!{escape(examples)}**"] * below_source


def why_changed(project: Project, change: Change) -> str | None:
    table = project.config.ext
    if table is None:
        return None
    paths = default_paths(project.config) if table.paths is None else table.paths
    return change.touches(paths) or change.edits(_settings)


def read_extension(project: Project, request: Request, place: Place) -> Extension:
    table = project.config.ext or Ext()
    check_variables([table.variable, *table.env, *table.pass_env], WHERE)
    key = "--archs" if request.archs else f"{WHERE}.archs"
    listed = request.archs or table.archs
    archs = None if listed is None else cells.read_archs(listed, key)
    if archs and place.cell:
        cells.check_archs(archs, place.cell, project.config.compat, key)
    return Extension(table, folder_in_project(table.source, f"{WHERE}.source"), place, archs)


def plan_ext(plan: Plan, extension: Extension, reason: str) -> None:
    """It goes before the examples that need it."""
    position = next((i for i, job in enumerate(plan.jobs) if "ext" in job.needs), len(plan.jobs))
    plan.jobs.insert(position, Job("ext", "ext", "ext", extension.place.cell_json(), [], reason))


def _settings(config: Config) -> object:
    return config.ext and msgspec.structs.replace(config.ext, paths=None)
