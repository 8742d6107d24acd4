"""What the jobs of one run have in common."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wheelkiln.artifacts.wheelhouse import ManifestEntry, Wheelhouse
from wheelkiln.config.project import Project
from wheelkiln.config.request import Request
from wheelkiln.launcher.api import Machine
from wheelkiln.matrix.cells import Cell, this_platform
from wheelkiln.model.image_result import ImageResult
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.buildx import Buildx
from wheelkiln.runtime.container import Container
from wheelkiln.runtime.engines import ContainerImage, RuntimeChooser
from wheelkiln.runtime.host import Host
from wheelkiln.runtime.indexes import Indexes
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system.cache_dir import Cache, remove_tree
from wheelkiln.system.log import Log
from wheelkiln.toolchain.conda import conda_prefix

_CORES_A_BUILD = 8


@dataclass
class RunContext:
    project: Project
    request: Request
    cache: Cache
    indexes: Indexes
    chooser: RuntimeChooser
    wheelhouse: Wheelhouse
    folder: Path
    """The run's own, in the cache; it is removed afterwards."""
    wheels: dict[str, ManifestEntry] = field(default_factory=dict)
    images: dict[str, ImageResult] = field(default_factory=dict)
    """What finished jobs gave, by their ids."""

    def __post_init__(self) -> None:
        # A Dockerfile's compilers take no leases, so few builds run at once.
        self.buildx = Buildx(self._fetch_buildx, max(1, Machine().cores() // _CORES_A_BUILD))
        self._containers = RuntimeChooser("container")

    def _fetch_buildx(self, log: Log) -> Path:
        host = Host(self.cache, self.indexes, log, self.folder, this_platform())
        return conda_prefix(host, "buildx", ["docker-buildx >=0.15"]) / "bin/docker-buildx"

    def require_image(self, name: str, job_context: JobContext) -> ContainerImage:
        """Whatever `runtime` says."""
        image, _ = self._containers.choose(name, None, this_platform(), job_context.log)
        assert image
        return image

    def choose_image(
        self, name: str | None, cell: Cell | None, job_context: JobContext
    ) -> ContainerImage | None:
        """None is the host."""
        cuda, platform = (cell.cuda, cell.platform) if cell else (None, this_platform())
        image, why = self.chooser.choose(name, cuda, platform, job_context.log)
        where = f"a container from {image.name}" if image else "the host"
        job_context.note(f"runtime: {where}, since {why}")
        return image

    @contextmanager
    def open_runtime(
        self,
        image: ContainerImage | None,
        job_context: JobContext,
        container_args: Sequence[str] = (),
        work: Path | None = None,
    ) -> Iterator[Runtime]:
        """With an empty work folder, which is removed afterwards."""
        work = work or self.folder / os.urandom(4).hex()
        remove_tree(work)
        work.mkdir(parents=True)
        arguments = (self.cache, self.indexes, job_context.log, work, this_platform())
        with ExitStack() as stack:
            stack.callback(remove_tree, work)
            stack.callback(job_context.progress)  # the last look at the launchers' events
            runtime = Container(image, *arguments) if image else Host(*arguments)
            if isinstance(runtime, Container):
                configured = self.project.config.container_args
                stack.enter_context(runtime.started([*container_args, *configured]))
            yield runtime
