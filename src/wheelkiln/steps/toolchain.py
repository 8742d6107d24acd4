"""The first step: finds a cell's Python, gcc and nvcc, and fetches those that are missing."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.accelerators.cuda.toolkit import find_toolkit
from wheelkiln.commands.variables import own_variables
from wheelkiln.config.schema import Config, Ext, Wheel
from wheelkiln.environments.cell import cell_environment
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import DEFAULT_CXX_STANDARD
from wheelkiln.launcher.api import CompileStats
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.gcc import Gcc, GccLimits, find_gcc
from wheelkiln.toolchain.python import Python, find_python
from wheelkiln.toolchain.venv import Environment

from .base import StepOptions


class Toolchain(NamedTuple):
    """The programs that build for one cell. gcc and CUDA are None where they don't apply."""

    runtime: Runtime
    """The machine that builds."""
    cell: Cell
    """What it builds for, with the platform of the machine that will run the result."""
    python: Python
    gcc: Gcc | None = None
    cuda_home: CudaHome | None = None

    @property
    def versions(self) -> dict[str, str | None]:
        """The version of each compiler, as the manifest has them."""
        return {
            "nvcc": self.cuda_home.toolkit.version if self.cuda_home else None,
            "c++": self.gcc.version if self.gcc else None,
        }

    @property
    def environment_folder(self) -> Path:
        """Where `new_environment` puts the environment."""
        return self.runtime.work / "env"

    @property
    def launcher_folder(self) -> Path:
        """Where the launcher keeps its settings and its events."""
        return self.runtime.work / "launcher"

    def read_compiles(self) -> CompileStats:
        """Return what the launcher has reported so far."""
        stats = CompileStats(str(self.launcher_folder))
        stats.update()
        return stats

    def new_environment(self, options: StepOptions) -> Environment:
        """Return an environment that holds only the cell's framework."""
        return cell_environment(
            self.runtime,
            options.config,
            self.cell,
            self.python,
            self.environment_folder,
            options.framework_sites,
        )


def find_toolchain(
    runtime: Runtime,
    cell: Cell,
    table: Wheel | Ext,
    config: Config,
    python: Python | None = None,
    installed_toolkits: Sequence[str] = (),
) -> Toolchain:
    """Return a cell's toolchain. The last two arguments are for an environment that exists."""
    own = own_variables(table)
    gcc = None
    if runtime.is_container or sys.platform == "linux":
        gcc = find_gcc(runtime, runtime.env | own, _gcc_limits(cell, config), table.gcc)

    home = None
    if cell.cuda and gcc:
        toolkit = find_toolkit(runtime, cell.cuda, own, installed_toolkits)
        home = CudaHome(runtime, toolkit, runtime.work / "cuda", gcc.cc)
    return Toolchain(runtime, cell, python or find_python(runtime, cell.python), gcc, home)


def cxx_standard(cell: Cell, config: Config) -> int:
    """Return the oldest C++ standard that the cell's framework compiles under."""
    axis = cell.framework
    return FRAMEWORKS[axis.name].cxx_standard(axis.minor, config) if axis else DEFAULT_CXX_STANDARD


def _gcc_limits(cell: Cell, config: Config) -> GccLimits | None:
    """Return the gcc versions that the cell can use, or None if it may need no compiler."""
    if not (cell.cuda or cell.framework):
        return None
    oldest = 11 if cxx_standard(cell, config) >= 20 else 9
    return GccLimits(oldest, cuda.release_of(cell.cuda, config).max_gcc, f"CUDA {cell.cuda}")
