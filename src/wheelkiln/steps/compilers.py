"""Finds a cell's gcc and nvcc, and sets the variables that route them through the launcher."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.accelerators.cuda.library_supply import LibrarySupply
from wheelkiln.accelerators.cuda.toolkit import find_toolkit
from wheelkiln.commands.variables import own_variables, search_path
from wheelkiln.config.schema import Ext, Wheel
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import DEFAULT_CXX_STANDARD
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.launcher.api import Arch, CompileStats, Machine, Settings, leases_for, paths
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.gcc import Gcc, GccLimits, find_gcc
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.shims import install_launcher

# 1980, the earliest date that a zip file holds. A commit's date would change a wheel's bytes
# with every commit, whether or not the commit touched it.
_DEFAULT_EPOCH = "315532800"


def source_date_epoch() -> str:
    """Return the timestamp for built files: `SOURCE_DATE_EPOCH`, or a fixed date."""
    epoch = os.environ.get("SOURCE_DATE_EPOCH") or _DEFAULT_EPOCH
    if not (epoch.isdecimal() and int(epoch) < 1 << 32):
        raise WheelkilnError(
            "SOURCE_DATE_EPOCH must be in seconds since 1970. Correct or unset it."
        )
    return epoch


class BuildLayout(NamedTuple):
    """A build's name and architectures, and the folders that it uses."""

    name: str
    archs: list[Arch]
    python: Python
    source: Path
    environment: Path
    site: Path
    varying_axes: tuple[str, ...] = ()


class Compilers:
    """The gcc and the CUDA toolkit of one build. Either is None where it doesn't apply."""

    def __init__(
        self,
        run_context: RunContext,
        runtime: Runtime,
        cell: Cell,
        table: Wheel | Ext,
        installed_toolkits: Sequence[str] = (),
    ) -> None:
        self._run_context = run_context
        self._runtime = runtime
        self._cell = cell
        self._table = table
        own = own_variables(table)
        on_linux = runtime.is_container or sys.platform == "linux"
        self.gcc = (
            find_gcc(runtime, runtime.env | own, self._gcc_limits(), table.gcc)
            if on_linux
            else None
        )
        self.toolkit = (
            find_toolkit(runtime, cell.cuda, own, installed_toolkits) if cell.cuda else None
        )
        self._home_path = runtime.work / "cuda"
        self.cuda_home: CudaHome | None = None
        self.libraries: LibrarySupply | None = None
        if self.toolkit and self.gcc:
            self.cuda_home = CudaHome(runtime, self.toolkit, self._home_path, self.gcc.cc)
            self.libraries = LibrarySupply(runtime, self.cuda_home)
        self.launcher_folder = runtime.work / "launcher"

    def link_cuda_home(self, cuda_packages: Sequence[Path], source: Path) -> None:
        """Assemble `cuda_home` from the toolkit and the environment's CUDA packages.

        The libraries that the table lists or the source names are fetched if those lack them.
        """
        if self.cuda_home and self.libraries:
            self.cuda_home.assemble(cuda_packages)
            self.libraries.add_used(self._table.cuda_libraries, source)

    def variables(
        self, build: BuildLayout, activation: Mapping[str, str], job_context: JobContext
    ) -> dict[str, str]:
        """Return the build's variables, and install the launcher unless it is turned off."""
        uses_launcher = not isinstance(self._table, Wheel) or self._table.launcher
        limit = self._run_context.request.run.jobs
        # More than there are cores: the launcher admits compiles, and some only wait for a hit.
        jobs = str(limit or Machine().cores() + 2)
        defaults = {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
        # CMake 4 refuses a project that names a minimum below 3.5, which older ones accept.
        defaults["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"
        defaults |= {"SOURCE_DATE_EPOCH": source_date_epoch(), "PYTHONHASHSEED": "0"}
        # Cython would keep a committed .c file that is no older than its .pyx. See `cythonize` in
        # https://cython.readthedocs.io/en/latest/src/userguide/source_files_and_compilation.html
        defaults["CYTHON_FORCE_REGEN"] = "1"
        fixed = dict(activation)
        if self.cuda_home:
            defaults["FORCE_CUDA"] = "1"
            defaults |= self.cuda_home.search_variables()
            fixed |= self.cuda_home.variables(build.archs)
        elif self._cell.is_cpu:
            defaults |= {"FORCE_CUDA": "0", "CUDA_VISIBLE_DEVICES": ""}
        own = own_variables(self._table)
        fixed["PATH"] = search_path(fixed["PATH"], own, self._runtime)
        if self.gcc and not uses_launcher:
            fixed |= {"CC": self.gcc.cc, "CXX": self.gcc.cxx}
            if self.toolkit:
                fixed["PATH"] = f"{self._home_path}/bin{os.pathsep}{fixed['PATH']}"
        elif self.gcc:
            settings = self._launcher_settings(build, self.gcc)
            python = build.python.executable if self._runtime.is_container else sys.executable
            fixed |= install_launcher(self._run_context.cache, settings, python)
            for framework in FRAMEWORKS.values():
                fixed |= framework.launcher_variables(has_cuda=bool(self.toolkit))
            fixed["PATH"] = f"{settings.shims}{os.pathsep}{fixed['PATH']}"
            job_context.compile_stats = CompileStats(settings.job)
            job_context.leases = leases_for(settings)
        return defaults | own | fixed

    def _gcc_limits(self) -> GccLimits | None:
        """Return the gcc versions that the cell can use, or None if it may need no compiler."""
        cell, config = self._cell, self._run_context.project.config
        if not (cell.cuda or cell.framework):
            return None
        oldest = 11 if self._cxx_standard() >= 20 else 9
        return GccLimits(oldest, cuda.release_of(cell.cuda, config).max_gcc, f"CUDA {cell.cuda}")

    def _cxx_standard(self) -> int:
        axis, config = self._cell.framework, self._run_context.project.config
        return (
            FRAMEWORKS[axis.name].cxx_standard(axis.minor, config) if axis else DEFAULT_CXX_STANDARD
        )

    def _launcher_settings(self, build: BuildLayout, gcc: Gcc) -> Settings:
        run_context, table, config = (
            self._run_context,
            self._table,
            self._run_context.project.config,
        )
        roots = {
            str(build.source): paths.SOURCE,
            str(build.site): paths.SITE,
            str(build.environment): paths.ENVIRONMENT,
            str(self._home_path): paths.CUDA,
            build.python.include: paths.PYTHON,
        }
        compilers = {"cc": gcc.cc, "c++": gcc.cxx}
        if self.cuda_home:
            roots[self.cuda_home.toolkit.root] = paths.TOOLKIT
            compilers["nvcc"] = str(self.cuda_home.nvcc)
        if gcc.prefix:
            roots[gcc.prefix] = paths.GCC
        standard = str(self._cxx_standard())
        return Settings(
            store=str(run_context.cache.compile),
            machine=str(run_context.cache.machine),
            job=str(self.launcher_folder),
            compilers=compilers,
            roots=roots,
            scope=self._runtime.scope,
            project=build.name,
            shims=str(self._home_path / "bin"),
            archs=list(map(str, build.archs)),
            extra_flags={"nvcc": table.nvcc_flags, "c++": table.cxx_flags},
            replaced_flags={
                old: new.replace("{cxx-standard}", standard)
                for old, new in table.replace_flags.items()
            },
            python_flags=[] if table.debug_info else shlex.split(build.python.cflags),
            light_headers=table.light_headers,
            compress_device_code=bool(self.toolkit and self.toolkit.may_compress_for_size),
            cores=run_context.request.run.jobs or Machine().cores(),
            run=run_context.folder.name,
            for_other_machines=isinstance(table, Wheel),
            accepts_native_cpu="native-cpu" in config.accept,
            fingerprints=config.cache.fingerprints,
            varying_roots=[
                paths.PYTHON if axis == "python" else paths.SITE for axis in build.varying_axes
            ],
            verify=run_context.request.run.verify_cache,
            remote_requests=run_context.remote_requests,
        )
