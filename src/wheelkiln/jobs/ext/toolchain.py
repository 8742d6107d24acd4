"""Finds the framework, compilers and architectures that fit an existing environment."""

import os
from typing import NamedTuple

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.devices import capabilities, find_gpus
from wheelkiln.accelerators.cuda.toolkit import describe_toolkit, installed_toolkits
from wheelkiln.commands.variables import own_variables
from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.schema import Config
from wheelkiln.config.wheels import wheel_key
from wheelkiln.environments.installation import Installation
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import InstalledFramework
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix.cells import make_cell, read_matrix
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.sources.build_system import build_requirements, package_of
from wheelkiln.steps.toolchain import Toolchain, find_toolchain

from .extension import WHERE, Extension


class ExtToolchain(NamedTuple):
    """The compilers and architectures of an editable install."""

    tools: Toolchain
    archs: list[Arch]
    why_these_archs: str
    """Empty if they were configured."""


def find_framework(
    project: Project, extension: Extension, installation: Installation
) -> InstalledFramework | None:
    """Return the installed framework that the extension is built against.

    The cell's framework comes first. Any other counts only if the project names it, or if builds
    use it without saying so: an environment may hold a framework for unrelated reasons.
    """
    cell, found = extension.place.cell, installation.frameworks
    if cell and cell.framework:
        names = [cell.framework.name]
    else:
        requirements = [*declared_requirements(project, extension), *extension.table.requires]
        named = {*map(package_of, requirements), *project.config.matrix}
        names = [name for name in found if FRAMEWORKS[name].used_when_installed or name in named]
    return next((FRAMEWORKS[n].read_installed(found[n]) for n in names if n in found), None)


def declared_requirements(project: Project, extension: Extension) -> list[str]:
    """Return the source's build requirements. A custom command installs its own."""
    return [] if extension.table.command else build_requirements(project.root / extension.source)


def fitting_toolchain(
    config: Config,
    extension: Extension,
    runtime: Runtime,
    installation: Installation,
    installed: InstalledFramework | None,
) -> ExtToolchain:
    """Return the toolchain that fits the environment and its installed framework."""
    table, roots = extension.table, []
    if not extension.place.cell:
        roots = installed_toolkits(runtime, runtime.env | own_variables(table))
    version = _choose_cuda(config, extension.place.cell, runtime, roots, installed)
    values = {"python": installation.version, "cuda": version, "platform": runtime.platform}
    if installed:
        values[installed.name] = installed.version or "0"
    archs, why = _choose_archs(config, extension, version) if version else ([], "")
    tools = find_toolchain(runtime, make_cell(values), table, config, installation.python, roots)
    return ExtToolchain(tools, archs, why)


def _choose_cuda(
    config: Config,
    cell: Cell | None,
    runtime: Runtime,
    roots: list[str],
    installed: InstalledFramework | None,
) -> str | None:
    """Return the CUDA version to build with, or None for a build without CUDA."""
    if installed and FRAMEWORKS[installed.name].loads_cuda_runtime:
        # None for a CPU build of the framework, which builds no CUDA extension.
        return installed.cuda
    if cell:
        return cell.cuda
    toolkits = filter(None, (describe_toolkit(runtime, root) for root in roots))
    releases = [toolkit.release for toolkit in toolkits]
    if installed and installed.cuda:
        major = installed.cuda.partition(".")[0]
        return next((r for r in releases if r.partition(".")[0] == major), installed.cuda)
    if releases:
        return releases[0]
    return make_cell(read_matrix(config.matrix, f"{TABLE}.matrix")[0].values).cuda


def _choose_archs(config: Config, extension: Extension, version: str) -> tuple[list[Arch], str]:
    """Return the architectures, and where they come from if they are not configured."""
    if extension.archs:
        cuda.check_archs(extension.archs, version, config, f"{WHERE}.archs")
        return extension.archs, ""
    variable = cuda.ARCH_LIST_VARIABLE
    if listed := extension.table.env.get(variable) or os.environ.get(variable):
        archs = cuda.read_archs([listed], variable)
        cuda.check_archs(archs, version, config, variable)
        return archs, f"from {variable}"
    own, known = capabilities(find_gpus().gpus), cuda.release_of(version, config).archs.split()
    if own and all(Arch.parse(arch).code in known for arch in own):
        return cuda.read_archs(own, "this machine's GPUs"), "this machine's GPUs"
    if extension.wheel and (of_wheel := config.wheels[extension.wheel].archs):
        key = f"{wheel_key(extension.wheel)}.archs"
        # The wheel's cells may have another CUDA than this environment has.
        if archs := [a for a in cuda.read_archs(of_wheel, key) if not known or a.code in known]:
            return archs, f"from {key}"
    return cuda.default_archs(version), f"the default for CUDA {version}"
