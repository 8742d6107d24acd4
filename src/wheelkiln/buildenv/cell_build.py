"""One cell, set up for building: its runtime, source copy, toolchain and environment."""

from pathlib import Path

from wheelkiln.frameworks.tensorflow.install import tensorflow_variables
from wheelkiln.jobs.wheel.plan import WheelTarget
from wheelkiln.runtime.base import Runtime
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment

from .cell_environment import cell_environment, environment_step
from .compilers import BuildLayout, Compilers
from .run_context import RunContext
from .sources import Source
from .startup_hook import python_hooks


class CellBuild:
    framework_version: str | None
    environment: Environment

    def __init__(
        self,
        run_context: RunContext,
        target: WheelTarget,
        source: Source,
        runtime: Runtime,
        job_context: JobContext,
    ) -> None:
        """The toolchain comes first: it is quick, and a mismatch should stop us before torch."""
        self.run_context = run_context
        self.target = target
        self.runtime = runtime
        self.job_context = job_context
        self.work = runtime.work
        self.source_root = self.work / "src"
        self.source_folder: Path = source.stage(self.source_root, runtime.log)
        job_context.enter("finding the toolchain")
        self.compilers = Compilers(run_context, runtime, target.cell, target.wheel)
        self.python = find_python(runtime, target.cell.python)
        job_context.enter(environment_step(target.cell))
        self.new_environment()
        build = BuildLayout(
            target.name,
            target.archs,
            self.python,
            self.source_root,
            self.environment.path,
            self.environment.site,
            target.varying_axes,
        )
        activation = self.environment.activation()
        self.build_env = {"BUILD_EXT": "1"} | self.compilers.variables(
            build, activation, job_context
        )
        if target.cell.torch:
            self.build_env |= python_hooks(runtime, self.build_env, target.archs)
        if target.cell.tensorflow:
            archs = [f"{'compute' if arch.ptx else 'sm'}_{arch.code}" for arch in target.archs]
            told = tensorflow_variables(runtime, self.environment, target.cell.cuda, archs)
            self.build_env = told | self.build_env

    @property
    def framework(self) -> str:
        """With its exact version, for messages."""
        return f"{self.target.cell.framework} {self.framework_version}"

    def new_environment(self) -> None:
        config, cell = self.run_context.project.config, self.target.cell
        self.environment, self.framework_version = cell_environment(
            self.runtime, config, cell, self.python, self.work / "env"
        )

    def refresh_cuda_home(self) -> None:
        """Build requirements may have brought more CUDA libraries."""
        self.compilers.link_cuda_home(sorted(self.environment.site.glob("nvidia/*/")))
