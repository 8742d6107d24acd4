"""The services and results that the jobs of one run share."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wheelkiln.artifacts.manifest import ManifestEntry
from wheelkiln.artifacts.wheelhouse import Wheelhouse
from wheelkiln.config.project import Project, parse_size
from wheelkiln.config.request import Request
from wheelkiln.model.image_result import ImageResult
from wheelkiln.report.terminal import Terminal
from wheelkiln.runtime.indexes import read_indexes
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache, remove_tree

from .dev_environment import DevEnvironments
from .runtimes import Runtimes
from .sources import Sources


@dataclass
class RunContext:
    """What every job of one run can use, and what finished jobs leave for later ones."""

    project: Project
    request: Request
    terminal: Terminal
    cache: Cache
    folder: Path
    """The run's own scratch folder, in the cache."""
    runtimes: Runtimes
    sources: Sources
    dev_environments: DevEnvironments
    wheelhouse: Wheelhouse
    may_upload: bool
    """Whether a release may be sent. `nox -s ci` on a laptop sends none."""
    wheels: dict[str, ManifestEntry] = field(default_factory=dict)
    """The wheel that each finished job gave, by job id."""
    images: dict[str, ImageResult] = field(default_factory=dict)
    """The image that each finished job gave, by job id."""


@contextmanager
def open_run_context(
    project: Project,
    request: Request,
    terminal: Terminal,
    pins: Mapping[str, str] = {},
    *,
    may_upload: bool = False,
) -> Iterator[RunContext]:
    """Set a run up. On leaving, end its processes, remove its folder and prune the cache."""
    config, cache, indexes = project.config, Cache(), read_indexes()
    folder = cache.work / f"wheelkiln-run-{os.urandom(6).hex()}"
    mode = request.runtime or config.runtime
    runtimes = Runtimes(mode, config.container_args, cache, indexes, folder)
    run_context = RunContext(
        project,
        request,
        terminal,
        cache,
        folder,
        runtimes,
        Sources(cache, indexes, terminal.warn, pins, project.root),
        DevEnvironments(project, cache, runtimes),
        Wheelhouse(project.root),
        may_upload,
    )
    with cache.in_use(), cache.locked(folder):
        folder.mkdir()
        try:
            with process.supervision():
                yield run_context
        finally:
            remove_tree(folder)
            cache.prune(parse_size(config.cache.max_size, "max-size"))
