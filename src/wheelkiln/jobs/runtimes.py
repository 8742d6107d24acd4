"""Chooses where each job runs, on the host or in a container, and opens that runtime."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.indexes.settings import Indexes
from wheelkiln.launcher.api import Machine
from wheelkiln.model.cell import Cell, this_platform
from wheelkiln.repo.ci_event import read_event
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.buildx import Buildx
from wheelkiln.runtime.container import Container
from wheelkiln.runtime.engines import ContainerImage, ImageRequest, RuntimeChooser
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import KEPT_BUILD, Cache, remove_tree
from wheelkiln.system.log import Log
from wheelkiln.toolchain.conda import conda_prefix
from wheelkiln.wheels.manifest import ImageUsed

from .job_context import JobContext

# A Dockerfile's compilers take no leases, so few image builds may run at once.
_CORES_PER_IMAGE_BUILD = 8


class Runtimes:
    """The runtimes of one run. The engine is asked, and each image pulled, only once."""

    def __init__(
        self, mode: str, container_args: Sequence[str], cache: Cache, indexes: Indexes, folder: Path
    ) -> None:
        self._container_args = container_args
        self._cache = cache
        self._indexes = indexes
        self._folder = folder
        self._chooser = RuntimeChooser(mode, in_ci=read_event() is not None)
        self._containers = RuntimeChooser("container")
        self.buildx = Buildx(
            self._fetch_buildx, max(1, Machine().cores() // _CORES_PER_IMAGE_BUILD)
        )

    def require_image(self, name: str, job_context: JobContext) -> ContainerImage:
        """Return an image, pulling it if need be, even if `runtime` is "host"."""
        image, _ = self._containers.choose(image_request(name, None), job_context.log)
        assert image
        return image

    def choose_image(
        self, name: str | None, cell: Cell | None, job_context: JobContext
    ) -> ContainerImage | None:
        """Return the image that a job runs in, or None for the host, and log the reason."""
        image, why = self._chooser.choose(image_request(name, cell), job_context.log)
        where = f"a container from {image.name}" if image else "the host"
        job_context.note(f"runtime: {where}, since {why}")
        return image

    @contextmanager
    def open(
        self,
        image: ContainerImage | None,
        job_context: JobContext,
        container_args: Sequence[str] = (),
        work: Path | None = None,
    ) -> Iterator[Runtime]:
        """Yield the host or a started container, with an empty work folder.

        The folder is then removed, unless the job has marked it as a failed build.
        """
        work = work or self._folder / os.urandom(4).hex()
        remove_tree(work)
        work.mkdir(parents=True)
        try:
            with self.enter(image, job_context, work, container_args) as runtime:
                yield runtime
        finally:
            # The launcher's events lie in the work folder, so read them before it is removed.
            job_context.progress()
            if not (work / KEPT_BUILD).exists():
                remove_tree(work)

    @contextmanager
    def enter(
        self,
        image: ContainerImage | None,
        job_context: JobContext,
        work: Path,
        container_args: Sequence[str] = (),
    ) -> Iterator[Runtime]:
        """Yield the host or a started container, with a work folder that exists and stays."""
        arguments = (self._cache, self._indexes, job_context.log, work, this_platform())
        runtime = Container(image, *arguments) if image else Host(*arguments)
        # The cache may lie in a checkout, which a copy of an sdist must not take for its own.
        runtime.env["GIT_CEILING_DIRECTORIES"] = str(work)
        with ExitStack() as stack:
            if isinstance(runtime, Container):
                stack.enter_context(runtime.started([*container_args, *self._container_args]))
            yield runtime

    def _fetch_buildx(self, log: Log) -> Path:
        host = Host(self._cache, self._indexes, log, self._folder, this_platform())
        return conda_prefix(host, "buildx", ["docker-buildx >=0.15"]) / "bin/docker-buildx"


def image_request(name: str | None, cell: Cell | None) -> ImageRequest:
    """Return the named image with its fields filled in, or else the cell's default image."""
    version, platform = (cell.cuda, cell.platform) if cell else (None, this_platform())
    if name:
        image = name.replace("{cuda}", version or "").replace("{platform}", platform)
    elif version:
        image = cuda.builder_image(version, platform)
    else:
        image = f"quay.io/pypa/manylinux_2_28_{platform}"
    return ImageRequest(image, prefers_container=bool(name or version), needs_linux=bool(version))


def describe_runtime(image: ContainerImage | None) -> tuple[str, ImageUsed | None]:
    """Return the manifest's `runtime` and `image` fields for where a job ran."""
    return ("container", ImageUsed(name=image.name, id=image.id)) if image else ("host", None)
