"""One cell, set up for building: its runtime, source copy, toolchain and environment."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from ..compiler import paths
from ..compiler.events import Tally
from ..compiler.machine import Machine
from ..compiler.settings import REMOTE_TOKEN_VARIABLE, Settings
from ..engine.executor import Activity
from ..errors import WheelkilnError
from ..runtime.base import Runtime
from ..runtime.cache import remove_tree
from ..runtime.container import Container
from ..runtime.cuda import Toolkit, assemble_home, find_toolkit
from ..runtime.engines import Image
from ..runtime.environment import Environment
from ..runtime.gcc import Gcc, GccLimits, find_gcc
from ..runtime.host import Host
from ..runtime.launcher import install_launcher
from ..runtime.pythons import Python, find_python
from ..runtime.torch import InstalledTorch, TorchRequest, install_torch
from . import cells
from .plan import Target
from .shared import Shared
from .sources import Source

# 1980, the earliest date that a zip file holds. A commit's date would change a wheel's bytes
# with every commit, whether or not the commit touched it.
_DEFAULT_EPOCH = "315532800"


def source_date_epoch() -> str:
    epoch = os.environ.get("SOURCE_DATE_EPOCH") or _DEFAULT_EPOCH
    if not (epoch.isdecimal() and int(epoch) < 1 << 32):
        raise WheelkilnError(
            "SOURCE_DATE_EPOCH must be in seconds since 1970. Correct or unset it."
        )
    return epoch


def wheel_variables(target: Target) -> dict[str, str]:
    wheel = target.wheel
    return {name: os.environ[name] for name in wheel.pass_env if name in os.environ} | wheel.env


class Workbench:
    python: Python
    gcc: Gcc | None
    toolkit: Toolkit | None
    torch: InstalledTorch | None
    environment: Environment
    source_folder: Path
    build_env: dict[str, str]

    def __init__(
        self, shared: Shared, target: Target, runtime: Runtime, activity: Activity
    ) -> None:
        self.shared = shared
        self.target = target
        self.runtime = runtime
        self.activity = activity
        self.work = runtime.work
        self.source_root = self.work / "src"
        self.cuda_home = self.work / "cuda"
        self.launcher_folder = self.work / "launcher"

    def set_up(self, source: Source) -> None:
        """The toolchain comes first: it is quick, and a mismatch should stop us before torch."""
        cell, runtime = self.target.cell, self.runtime
        self.source_folder = source.stage(self.source_root, runtime.log)
        self.activity.enter("finding the toolchain")
        own = wheel_variables(self.target)
        on_linux = runtime.is_container or sys.platform == "linux"
        self.gcc = find_gcc(runtime, runtime.env | own, self._gcc_limits()) if on_linux else None
        self.toolkit = find_toolkit(runtime, cell.cuda, own) if cell.cuda else None
        self.python = find_python(runtime, cell.python)
        self.activity.enter("installing torch" if cell.torch else "creating the environment")
        self.new_environment()
        self.build_env = self._variables()

    def new_environment(self) -> None:
        """An environment with nothing in it but the cell's torch."""
        cell, config = self.target.cell, self.shared.project.config
        self.environment = Environment(self.runtime, self.python, self.work / "env")
        self.torch = None
        if cell.torch:
            facts = cells.torch_facts(cell, config.compat)
            on_pypi = facts.pypi_cuda if cell.platform == "x86_64" else None
            request = TorchRequest(cell.torch, cell.cuda, on_pypi, config.torch_index)
            self.torch = install_torch(self.environment, request)

    def refresh_cuda_home(self) -> None:
        """Build requirements may have brought more CUDA libraries."""
        if self.toolkit and self.gcc:
            site = self.environment.site
            assemble_home(self.runtime, self.toolkit, site, self.cuda_home, self.gcc.cc)

    def _gcc_limits(self) -> GccLimits | None:
        cell, compat = self.target.cell, self.shared.project.config.compat
        if not (cell.cuda or cell.torch):
            return None
        needs_cxx20 = cell.torch and cells.torch_facts(cell, compat).cxx_standard >= 20
        return GccLimits(
            11 if needs_cxx20 else 9, cells.cuda_facts(cell, compat).max_gcc, cell.cuda
        )

    def _variables(self) -> dict[str, str]:
        # More than there are cores: the launcher admits compiles, and some only wait for a hit.
        jobs = str(Machine().cores() + 2)
        defaults = {"BUILD_EXT": "1", "MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
        defaults |= {"SOURCE_DATE_EPOCH": source_date_epoch(), "PYTHONHASHSEED": "0"}
        fixed = self.environment.activation()
        if self.toolkit:
            defaults["FORCE_CUDA"] = "1"
            fixed["TORCH_CUDA_ARCH_LIST"] = ";".join(map(str, self.target.archs))
            fixed["CUDAARCHS"] = ";".join(arch.code for arch in self.target.archs)
            fixed |= dict.fromkeys(
                ("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(self.cuda_home)
            )
        own = wheel_variables(self.target)
        if "PATH" in own:
            fixed["PATH"] = f"{self.environment.path / 'bin'}{os.pathsep}{own['PATH']}"
        if self.gcc:
            settings = self._launcher_settings(self.gcc)
            python = self.python.executable if self.runtime.is_container else sys.executable
            fixed |= install_launcher(self.shared.cache, settings, python)
            fixed["PATH"] = f"{settings.shims}{os.pathsep}{fixed['PATH']}"
            if settings.remote and REMOTE_TOKEN_VARIABLE in os.environ:
                fixed[REMOTE_TOKEN_VARIABLE] = os.environ[REMOTE_TOKEN_VARIABLE]
            self.activity.tally = Tally(settings.job)
        return defaults | own | fixed

    def _launcher_settings(self, gcc: Gcc) -> Settings:
        roots = {
            str(self.source_root): paths.SOURCE,
            str(self.environment.site): paths.SITE,
            str(self.environment.path): paths.ENVIRONMENT,
            str(self.cuda_home): paths.CUDA,
            self.python.include: paths.PYTHON,
        }
        compilers = {"cc": gcc.cc, "c++": gcc.cxx}
        if self.toolkit:
            roots[self.toolkit.root] = paths.TOOLKIT
            compilers["nvcc"] = self.toolkit.nvcc
        if gcc.prefix:
            roots[gcc.prefix] = paths.GCC
        return replace(
            self.shared.launcher_settings(self.target),
            job=str(self.launcher_folder),
            compilers=compilers,
            roots=roots,
            scope=self.runtime.scope,
            shims=str(self.cuda_home / "bin"),
        )


def work_folder(shared: Shared, target: Target) -> Path:
    """The same for every run, in case a build writes it into a binary after all."""
    return shared.cache.work / target.id


@contextmanager
def open_workbench(
    shared: Shared, target: Target, image: Image | None, activity: Activity
) -> Iterator[Workbench]:
    """The caller holds the lock on the work folder."""
    work = work_folder(shared, target)
    remove_tree(work)
    work.mkdir(parents=True)
    arguments = (shared.cache, shared.indexes, activity.log, work, target.cell.platform)
    with ExitStack() as stack:
        stack.callback(remove_tree, work)
        stack.callback(activity.progress)  # the last look at the launchers' events
        runtime = Container(image, *arguments) if image else Host(*arguments)
        if isinstance(runtime, Container):
            stack.enter_context(runtime.started(shared.project.config.container_args))
        yield Workbench(shared, target, runtime, activity)
