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
from wheelkiln.config.wheels import uses_installed_compiler
from wheelkiln.environments.cell import cell_environment
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import DEFAULT_CXX_STANDARD
from wheelkiln.launcher.api import CompileStats
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.system.hashing import make_key
from wheelkiln.system.process import CommandFailed
from wheelkiln.toolchain.conda import conda_prefix
from wheelkiln.toolchain.emulator import Emulator, find_emulator
from wheelkiln.toolchain.gcc import Gcc, GccLimits, fetch_gcc, find_gcc, installed_gcc
from wheelkiln.toolchain.manylinux import GLIBC_MINOR
from wheelkiln.toolchain.oldest_system import runtime_glibc
from wheelkiln.toolchain.python import Python, fetch_python, find_python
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
    oldest_glibc: int | None = None
    """The minor version of the old glibc that the wheel is built for, and imported on."""
    emulator: Emulator | None = None
    """What runs the cell's Python, if the cell is for another platform than the runtime's."""
    system_libraries: Path | None = None
    """The conda prefix with the table's `system-libraries`."""

    @property
    def is_portable(self) -> bool:
        """Whether the fetched gcc and Python keep the build apart from the runtime's system."""
        return bool(self.oldest_glibc and self.gcc and self.gcc.prefix)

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
    *,
    may_compile: bool = True,
) -> Toolchain:
    """Return a cell's toolchain.

    `python` and `installed_toolkits` are for an environment that exists. Without `may_compile`, no
    compiler is fetched for a cell that has neither CUDA nor a framework.
    """
    gcc, oldest_glibc, emulator = None, None, None
    if runtime.is_container or sys.platform == "linux":
        gcc, oldest_glibc = _choose_gcc(runtime, cell, table, config, may_compile=may_compile)

    home = None
    if cell.cuda and gcc:
        toolkit = find_toolkit(runtime, cell.cuda, own_variables(table), installed_toolkits)
        home = CudaHome(runtime, toolkit, runtime.work / "cuda", gcc.cc, cell.platform)

    if cell.platform != runtime.platform:
        emulator = find_emulator(runtime, cell.python)
        python = emulator.python
    elif oldest_glibc and gcc and gcc.prefix:
        # An installed Python may need a newer glibc, and its flags name the machine's libraries.
        python = fetch_python(runtime, cell.python)
    python = python or find_python(runtime, cell.python)

    libraries = None
    if isinstance(table, Wheel) and (specs := sorted(table.system_libraries)):
        name = f"system-libraries-{make_key(specs)[:12]}"
        libraries = conda_prefix(runtime, name, specs, platform=cell.platform)
    return Toolchain(runtime, cell, python, gcc, home, oldest_glibc, emulator, libraries)


def _choose_gcc(
    runtime: Runtime, cell: Cell, table: Wheel | Ext, config: Config, *, may_compile: bool
) -> tuple[Gcc | None, int | None]:
    """Return the cell's compiler, and `Toolchain.oldest_glibc`."""
    own, limits = own_variables(table), _gcc_limits(cell, config)
    env = runtime.env | own
    if isinstance(table, Ext) or uses_installed_compiler(table):
        return find_gcc(runtime, env, limits, table.gcc), None

    if table.compiler == "auto" and cell.platform == runtime.platform:
        if not (may_compile or limits or table.gcc):
            return installed_gcc(runtime, env, None, None), None
        # An image that is old enough has the compiler and the libraries that its user chose.
        glibc = runtime_glibc(runtime) if runtime.is_container else None
        if glibc and glibc <= GLIBC_MINOR:
            own_gcc = installed_gcc(runtime, env, limits, table.gcc)
            if own_gcc:
                return own_gcc, glibc
    try:
        return fetch_gcc(runtime, cell.platform, limits, table.gcc), GLIBC_MINOR
    except CommandFailed as failure:
        fix = "To build with the machine's own gcc, give the wheel"
        raise WheelkilnError(f'{failure}\n{fix} compiler = "installed".') from None


def cxx_standard(cell: Cell, config: Config) -> int:
    """Return the oldest C++ standard that the cell's framework compiles under."""
    axis = cell.framework
    return FRAMEWORKS[axis.name].cxx_standard(axis.minor, config) if axis else DEFAULT_CXX_STANDARD


def _gcc_limits(cell: Cell, config: Config) -> GccLimits | None:
    """Return the gcc versions that the cell can use, or None if it may need no compiler."""
    if not (cell.cuda or cell.framework):
        return None
    oldest = 11 if cxx_standard(cell, config) >= 20 else 9
    axis = cell.framework
    if axis and cell.cuda and (newest := FRAMEWORKS[axis.name].newest_gcc(axis.minor, cell.cuda)):
        return GccLimits(oldest, newest, f"{axis.name} {axis.minor} with CUDA {cell.cuda}")
    return GccLimits(oldest, cuda.release_of(cell.cuda, config).max_gcc, f"CUDA {cell.cuda}")
