"""Sets one cell up for building: a copy of the source, the toolchain and an environment."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.config.sources import own_folder
from wheelkiln.environments.cell_environment import cell_environment, environment_step
from wheelkiln.environments.installed_framework import copy_installed
from wheelkiln.frameworks import framework_of
from wheelkiln.frameworks.base import PythonCommand
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.runtime.base import Runtime
from wheelkiln.sources.build_system import (
    build_requirements,
    default_config_settings,
    package_of,
    uses_cmake,
)
from wheelkiln.sources.resolve import Source
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment

from .backend import BuildBackend
from .compilers import BuildLayout, Compilers
from .startup_hook import install_startup_hook


class CellBuild:
    """A cell that is ready for its wheel or sdist to be built."""

    framework_version: str | None
    environment: Environment

    def __init__(
        self,
        run_context: RunContext,
        target: WheelTarget,
        source: Source,
        runtime: Runtime,
        job_context: JobContext,
        needed_wheels: Sequence[Path] = (),
    ) -> None:
        self.needed_wheels = needed_wheels
        """Other wheels of this run, to install for the build and for the checks."""
        self.run_context = run_context
        self.target = target
        self.runtime = runtime
        self.job_context = job_context
        self.work = runtime.work
        self.source = source
        self.source_root = self.work / "src"
        self.source_folder: Path = source.stage(self.source_root, runtime.log)
        # The toolchain comes first, so that a mismatch shows before gigabytes are downloaded.
        job_context.enter("finding the toolchain")
        self.compilers = Compilers(run_context, runtime, target.cell, target.wheel)
        self.python = find_python(runtime, target.cell.python)
        job_context.enter(environment_step(target.cell))
        self.new_environment()
        self.build_env = self._build_variables()

    @property
    def framework_label(self) -> str | None:
        """The framework with its exact version, for messages."""
        axis = self.target.cell.framework
        return f"{axis.name} {self.framework_version}" if axis else None

    def new_environment(self) -> None:
        """Replace the environment with one that holds only the framework."""
        config, cell = self.run_context.project.config, self.target.cell
        active, path = self.run_context.request.active, self.work / "env"
        if active and active.sites and cell.framework:
            self.environment = Environment(self.runtime, self.python, path)
            self.framework_version = copy_installed(self.environment, active.sites, cell)
        else:
            self.environment, self.framework_version = cell_environment(
                self.runtime, config, cell, self.python, path
            )

    def install_build_requirements(self, more_tools: Sequence[str] = ()) -> None:
        """Install what the package declares, what its table adds, and the usual build tools."""
        self.job_context.enter("installing build requirements")
        self.install_needed_wheels()
        tools = dict.fromkeys([*self._build_tools(), *more_tools])
        if "cmake" in tools and self.runtime.is_container and self.runtime.which("cmake"):
            # An image's own tools are the ones that its user chose.
            del tools["cmake"]
        self.install([*build_requirements(self.source_folder), *tools, *self.target.wheel.requires])

    def _build_tools(self) -> list[str]:
        """Return the tools that a build may use without declaring them."""
        wheel, framework = self.target.wheel, framework_of(self.target.cell)
        commands = wheel.before_build + wheel.build_command
        tools = list(framework.build_helpers if framework else ())
        if self.target.cell.cuda:
            tools.append("ninja")
        if uses_cmake(self.source_folder, commands):
            tools += ["cmake", "ninja"]
        # Without its own pip, a command would run the caller's, and install outside the cell.
        return [*tools, "pip"] if commands else tools

    def install_needed_wheels(self) -> None:
        """Install `needed_wheels`, so that no requirement on them is looked up on an index."""
        if self.needed_wheels:
            self.environment.install_pinned_wheels(self.needed_wheels)

    def install(self, requirements: Iterable[str]) -> None:
        """Install build requirements. The cell's framework replaces any requirement on it."""
        axis, to_install = self.target.cell.framework, []
        for text in requirements:
            if axis and package_of(text) == axis.name:
                self.runtime.log.write(f"the cell's {self.framework_label} stands in for {text!r}")
            else:
                to_install.append(text)
        what = "installing the build requirements"
        self.environment.install(to_install, what, cwd=self.source_folder)
        self.environment.make_private()
        self.environment.keep_bytecode_of(["setuptools", *([axis.name] if axis else [])])
        # The requirements may have brought more of CUDA's libraries.
        packages = sorted(self.environment.site.glob(cuda.PACKAGE_FOLDERS))
        self.compilers.link_cuda_home(packages, self.source_folder)

    def index_credentials(self) -> dict[str, str]:
        """Return the index settings with their passwords, if the source is the project's own."""
        is_own = own_folder(self.run_context.project, self.target.wheel) is not None
        return self.runtime.indexes.env() if is_own else {}

    def backend(self) -> BuildBackend:
        """Return the package's build backend, set to run in this cell."""
        folder = self.source_folder
        settings = default_config_settings(folder) | self.target.wheel.config_settings
        return BuildBackend(self.runtime, self.environment, self.build_env, folder, settings)

    def _build_variables(self) -> dict[str, str]:
        target, environment = self.target, self.environment
        layout = BuildLayout(
            target.name,
            target.archs,
            self.python,
            self.source_root,
            environment.path,
            environment.site,
            target.varying_axes,
        )
        activation = environment.activation()
        env = {"BUILD_EXT": "1"} | self.compilers.variables(layout, activation, self.job_context)
        framework = framework_of(target.cell)
        # A package may import torch although its matrix has no such axis.
        if target.archs or (framework and framework.startup_script):
            env |= install_startup_hook(self.runtime, env, target.archs)
        home = self.compilers.cuda_home
        if home and not (framework and framework.loads_cuda_runtime):
            # As on a machine with CUDA, the build can link against and run what it has compiled.
            folders = [env.get("LD_LIBRARY_PATH"), home.library_folder, home.driver_folder]
            env["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, filter(None, folders)))
        if not framework:
            return env
        python = PythonCommand(self.runtime, str(environment.python), activation)
        return framework.build_variables(python, target.cell.cuda, target.archs) | env
