"""One cell, set up for building: its runtime, source copy, toolchain and environment."""

from pathlib import Path

from ..engine.activity import Activity
from ..runtime.base import Runtime
from ..runtime.environment import Environment
from ..runtime.pythons import find_python
from ..runtime.tensorflow import tensorflow_variables
from ..workspace.compilers import Build, Compilers
from ..workspace.environments import cell_environment, environment_step
from ..workspace.hooks import python_hooks
from ..workspace.shared import Shared
from .plan import Target
from .sources import Source


class Workbench:
    framework_version: str | None
    environment: Environment

    def __init__(
        self, shared: Shared, target: Target, source: Source, runtime: Runtime, activity: Activity
    ) -> None:
        """The toolchain comes first: it is quick, and a mismatch should stop us before torch."""
        self.shared = shared
        self.target = target
        self.runtime = runtime
        self.activity = activity
        self.work = runtime.work
        self.source_root = self.work / "src"
        self.source_folder: Path = source.stage(self.source_root, runtime.log)
        activity.enter("finding the toolchain")
        self.compilers = Compilers(shared, runtime, target.cell, target.wheel)
        self.python = find_python(runtime, target.cell.python)
        activity.enter(environment_step(target.cell))
        self.new_environment()
        build = Build(
            target.name,
            target.archs,
            self.python,
            self.source_root,
            self.environment.path,
            self.environment.site,
            target.varying_axes,
        )
        activation = self.environment.activation()
        self.build_env = {"BUILD_EXT": "1"} | self.compilers.variables(build, activation, activity)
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
        config, cell = self.shared.project.config, self.target.cell
        self.environment, self.framework_version = cell_environment(
            self.runtime, config, cell, self.python, self.work / "env"
        )

    def refresh_cuda_home(self) -> None:
        """Build requirements may have brought more CUDA libraries."""
        self.compilers.link_cuda_home(sorted(self.environment.site.glob("nvidia/*/")))
