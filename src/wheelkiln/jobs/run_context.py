"""The services and results that the jobs of one run share."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from wheelkiln.config.accept import Risk, if_accepted
from wheelkiln.config.patches import read_patches
from wheelkiln.config.project import Project, parse_size
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Wheel
from wheelkiln.config.sources import Folder, input_paths, own_folder
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher.api import Store
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.image_result import ImageResult
from wheelkiln.remote_cache.relay import Relay
from wheelkiln.repo.ci_event import is_pull_request, read_event, why_untrusted
from wheelkiln.report.terminal import Terminal
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.buildx import DockerBuild
from wheelkiln.sources.resolve import Source, Sources
from wheelkiln.steps.base import SourceCopy, StepOptions
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache, remove_tree
from wheelkiln.system.hashing import file_digest
from wheelkiln.system.log import Log
from wheelkiln.wheels.manifest import ListedFile, ManifestEntry
from wheelkiln.wheels.wheelhouse import Wheelhouse

from .dev_environment import DevEnvironments
from .job_context import JobContext
from .runtimes import Runtimes

if TYPE_CHECKING:
    from wheelkiln.steps.build import BuildSetup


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

    @property
    def remote_requests(self) -> str:
        """The folder in which launchers ask for the remote cache's entries, if there is one."""
        return str(self.folder / "remote") if self.project.config.cache.remote else ""

    def accept(self, risk: Risk, problem: str, job_context: JobContext) -> None:
        """Warn of a problem if the table accepts that risk, and otherwise raise it."""
        job_context.warn(if_accepted(self.project.config, risk, problem))

    def step_options(self, table: Wheel | None = None, needed: Sequence[Path] = ()) -> StepOptions:
        """Return what the steps of a wheel, or of `ext`, need to know of this run."""
        request = self.request
        return StepOptions(
            config=self.project.config,
            needed_wheels=needed,
            framework_sites=request.active.sites if request.active else (),
            is_own_source=not table or own_folder(self.project, table) is not None,
            cores=request.run.jobs,
            verify_cache=request.run.verify_cache,
            run=self.folder.name,
            remote_requests=self.remote_requests,
        )

    def copy_wheels(self, wheels: Sequence[ListedFile], work: Path) -> list[Path]:
        """Copy wheels into a work folder, where a container sees them and no run replaces them."""
        (work / "wheels").mkdir(parents=True, exist_ok=True)
        copies = [work / "wheels" / Path(wheel.file).name for wheel in wheels]
        for wheel, copy in zip(wheels, copies, strict=True):
            if (self.wheelhouse.folder / copy.name).is_file():
                shutil.copyfile(self.wheelhouse.folder / copy.name, copy)
            if not copy.is_file() or file_digest(copy) != wheel.sha256:
                raise WheelkilnError(
                    f"{copy.name} was replaced before it was installed. Run again."
                )
        return copies

    def stage(self, source: Source, runtime: Runtime) -> SourceCopy:
        """Copy a source into a runtime's work folder. All of a run's copies have the same files."""
        root = runtime.work / "src"
        remove_tree(root)
        return SourceCopy(root, self.sources.frozen(source, self.folder).stage(root, runtime.log))

    def set_up_build(
        self,
        target: WheelTarget,
        source: Source,
        needed: Sequence[ListedFile],
        runtime: Runtime,
        job_context: JobContext,
    ) -> "BuildSetup":
        """Make a cell ready for a build of `source`, with the other wheels that it needs."""
        from wheelkiln.sources.build_system import may_compile
        from wheelkiln.steps.build import set_up_build
        from wheelkiln.steps.toolchain import find_toolchain

        options = self.step_options(target.wheel, self.copy_wheels(needed, runtime.work))
        copy = self.stage(source, runtime)
        # The toolchain comes first, so that a mismatch shows before gigabytes are downloaded.
        job_context.enter("finding the toolchain")
        table = target.wheel
        compiles = bool(table.before_build or table.build_command) or may_compile(*copy)
        toolchain = find_toolchain(
            runtime, target.cell, table, options.config, may_compile=compiles
        )
        callers = self.request.active.variables if self.request.active else {}
        setup = set_up_build(target, copy, toolchain, options, job_context, callers)
        original = self.sources.frozen(source, self.folder).snapshot or source.root
        return setup._replace(original=original)

    def docker_build(
        self, recipe: DockerBuild, options: Sequence[str], job_context: JobContext
    ) -> None:
        """Run a Dockerfile's build. `options` are further arguments for buildx."""

        def on_missing_secret(problem: str) -> None:
            if why_untrusted(read_event()):
                # A fork gets no secrets, and nothing that it builds is sent anywhere.
                job_context.warn(problem)
            else:
                self.accept("missing-secret", problem, job_context)

        self.runtimes.buildx.build(recipe, options, job_context.log, on_missing_secret)

    def source_of(self, target: WheelTarget, log: Log) -> Source:
        """Return a wheel's inputs, with its patches."""
        project, wheel = self.project, target.wheel
        root = _root_of_paths(project, self.request)
        paths = input_paths(project._replace(root=root), wheel, target.source)
        source = self.sources.get(target.source, log, paths, has_git=_may_ask_git(target))
        return replace(source, patches=read_patches(project, target.name, wheel))


def _root_of_paths(project: Project, request: Request) -> Path:
    """Return the folder that `paths` start at. `wheelkiln build` may run outside it."""
    return Path(request.active.root) if request.active else project.root


def _may_ask_git(target: WheelTarget) -> bool:
    """Return whether `.git` is among a wheel's inputs. If so, each commit outdates the wheel."""
    paths = target.wheel.paths
    if paths is None or ".git" in paths or not isinstance(target.source, Folder):
        return True
    # Late, since few tables need the readers.
    from wheelkiln.repo.backends import may_take_version_from_git

    return may_take_version_from_git(target.source.path)


def _relaying_remote_cache(run_context: RunContext) -> AbstractContextManager[None]:
    table = run_context.project.config.cache
    if not table.remote:
        return nullcontext()
    is_writable = not (table.remote_read_only or is_pull_request())
    store = Store(str(run_context.cache.compile))
    relay = Relay(table.remote, store, run_context.terminal.warn, is_writable=is_writable)
    return relay.serving(Path(run_context.remote_requests))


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
        Sources(cache, indexes, _root_of_paths(project, request), pins),
        DevEnvironments(project, cache, runtimes),
        Wheelhouse(project.root),
        may_upload,
    )
    with cache.in_use(), cache.locked(folder):
        folder.mkdir()
        try:
            with process.supervision(), _relaying_remote_cache(run_context):
                yield run_context
        finally:
            remove_tree(folder)
            cache.prune(parse_size(config.cache.max_size, "max-size"), terminal.warn)
