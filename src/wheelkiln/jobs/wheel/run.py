"""Runs wheel jobs: skips what is up to date, and builds, repairs and checks the rest."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wheelkiln.commands.suite_counts import describe_counts, ran_nothing
from wheelkiln.config.request import Request, repeat_command
from wheelkiln.config.wheels import wheel_key
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.needed_wheels import asked_for, copy_wheels
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import docker_platform, this_platform
from wheelkiln.model.image_result import ImageResult
from wheelkiln.model.results import Outcome
from wheelkiln.report.compile_times import SHARED_FILE, read_times, record_times, seconds_by_file
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.sources.left_out import advice_on_inputs, refuse_partial_packages
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.wheels.build_settings import settings_record
from wheelkiln.wheels.manifest import ManifestEntry

from .departures import departures
from .inputs import WheelInputs, needed_wheels
from .needs import Needs
from .sharing import SharedWheels
from .shell import kept_on_failure, shell_in_cell

if TYPE_CHECKING:
    from wheelkiln.wheels.binaries import UnpackedWheel


class WheelJobs:
    """The wheel jobs of one run.

    `needs` has each job's needs by its id. The jobs in `unsharded` give a wheel even in a shard.
    """

    def __init__(
        self,
        run_context: RunContext,
        targets: Mapping[str, WheelTarget],
        needs: Needs,
        unsharded: Collection[str] = (),
    ) -> None:
        self._run_context = run_context
        self._targets = targets
        self._needs = needs
        self._unsharded = unsharded
        self._shared = SharedWheels(run_context, targets.values())

    def run(self, job_context: JobContext) -> Outcome:
        """Put one cell's wheel into the wheelhouse, unless it is up to date."""
        target, request = self._targets[job_context.job.id], self._run_context.request
        job_context.repeat = _repeat_command(target, request, self._shard(target))
        if target.cell.platform != this_platform():
            return Outcome(
                "skipped",
                f"it is for {target.cell.platform}, and this machine is {this_platform()}",
            )
        inputs, shard = self._inputs(target, job_context), self._shard(target)
        shared = None if shard else self._shared.find(inputs, job_context)
        with self._run_context.cache.locked(
            self._work_folder(target),
            lambda: job_context.enter("waiting for another run of this cell"),
        ):
            if not (request.run.verify_cache or shard) and (entry := self._reuse(inputs, shared)):
                self._run_context.wheels[target.id] = entry
                return Outcome("skipped", f"{entry.file} is up to date", up_to_date=True)
            try:
                with self._set_up(inputs, job_context) as (cell_build, frozen):
                    if shard:
                        return self._compile_share(cell_build, frozen, shard)
                    return self._make(cell_build, frozen, shared)
            finally:
                if seconds := seconds_by_file(
                    job_context.compile_stats.spans if job_context.compile_stats else []
                ):
                    record_times(self._run_context.project.root, {target.name: seconds})

    def open_shell(self, job_context: JobContext, command: str | None) -> int:
        """Run a shell, or one command, in a cell's build environment. Return its status."""
        target = self._targets[job_context.job.id]
        inputs = self._inputs(target, job_context)
        with (
            self._run_context.cache.locked(self._work_folder(target)),
            self._set_up(inputs, job_context) as (cell_build, _),
        ):
            return shell_in_cell(cell_build, command)

    def _shard(self, target: WheelTarget) -> tuple[int, int] | None:
        shard = self._run_context.request.distribution.shard
        return None if target.id in self._unsharded else shard

    def _work_folder(self, target: WheelTarget) -> Path:
        """Return the cell's work folder.

        It is the same in every run, in case a build writes the path into a binary.
        """
        shard = self._shard(target)
        return self._run_context.cache.work / (f"{target.id}-{shard[0]}" if shard else target.id)

    def _builder(self, target: WheelTarget, job_context: JobContext) -> ImageResult | None:
        """Return the image that this run built for the wheel's `builder`, if it has one."""
        return self._run_context.images[job_context.job.needs[0]] if target.builder else None

    def _inputs(self, target: WheelTarget, job_context: JobContext) -> WheelInputs:
        """Find the image to build in, the source, and the wheels that the cell needs."""
        run_context, cell = self._run_context, target.cell
        image: ContainerImage | None
        if target.wheel.dockerfile:
            # Podman is refused here, before an image is pulled or a toolkit is fetched.
            run_context.runtimes.buildx.engine(job_context.log)
        if builder := self._builder(target, job_context):
            reference = builder.reference(docker_platform(cell.platform))
            image = run_context.runtimes.require_image(reference, job_context)
        else:
            image = run_context.runtimes.choose_image(target.image, cell, job_context)
        if target.archs and target.default_archs:
            archs = " ".join(map(str, target.archs))
            job_context.note(
                f"archs: {archs}, the default for CUDA {cell.cuda}, since none are configured"
            )
        source = run_context.source_of(target, job_context.log)
        source = replace(source, inlines_links=bool(target.wheel.dockerfile))
        needed = needed_wheels(run_context, self._needs.get(target.id, []), cell, job_context)
        return WheelInputs(run_context, target, source, image, needed)

    def _reuse(self, inputs: WheelInputs, shared: ManifestEntry | None) -> ManifestEntry | None:
        """Return the cell's entry if it is up to date, and is for the shared wheel if any."""
        wheelhouse, target = self._run_context.wheelhouse, inputs.target
        settings = settings_record(self._run_context.project, target)
        for entry in wheelhouse.complete_entries():
            if inputs.match(entry, target.cell) and (shared or entry).sha256 == entry.sha256:
                origin = inputs.source.origin
                if current := wheelhouse.reuse(entry, origin, settings, departures(inputs)):
                    return current
        return None

    @contextmanager
    def _set_up(
        self, inputs: WheelInputs, job_context: JobContext
    ) -> Iterator[tuple[CellBuild, WheelInputs]]:
        """Yield a prepared cell, and its inputs with a snapshot of the source."""
        run_context, target = self._run_context, inputs.target
        work = self._work_folder(target)
        with run_context.runtimes.open(inputs.image, job_context, work=work) as runtime:
            frozen = run_context.sources.frozen(inputs.source, run_context.folder)
            needed = copy_wheels(run_context.wheelhouse, inputs.needed, work)
            cell_build = CellBuild(run_context, target, frozen, runtime, job_context, needed)
            yield cell_build, replace(inputs, source=frozen)

    def _compile_share(
        self, cell_build: CellBuild, inputs: WheelInputs, shard: tuple[int, int]
    ) -> Outcome:
        from .shards import compile_share

        times = read_times(self._run_context.project.root / SHARED_FILE)
        return compile_share(cell_build, inputs.source, shard, times.get(inputs.target.name, {}))

    def _make(
        self, cell_build: CellBuild, inputs: WheelInputs, shared: ManifestEntry | None
    ) -> Outcome:
        """Build the wheel or take the shared one, check it, and add it to the wheelhouse."""
        # Imported late: a run with nothing to do should not pay for them.
        from wheelkiln.steps.checks.wheel import Checks

        from .advice import ways_to_build_less
        from .installer_copy import write_installer_copy
        from .record import as_shared, manifest_entry, own_files_read

        target, wheelhouse = inputs.target, self._run_context.wheelhouse
        with kept_on_failure(cell_build, inputs.image), _advising_on_inputs(cell_build):
            wheel = self._unpack(cell_build, shared) if shared else self._build(cell_build)
            # The checks remove files from the copy of the source, so its links are followed first.
            files_read = own_files_read(cell_build)
            cell_build.needed_wheels = asked_for(
                cell_build.needed_wheels, wheel.wheel, target.wheel.test_requires
            )
            checks = Checks(cell_build, wheel)
            checks.run()
        entry = manifest_entry(cell_build, wheel, checks, inputs, files_read)
        detail = f"wheelhouse/{entry.file}"
        if shared:
            entry = as_shared(entry, shared)
            detail += f", built for {cell_title('', entry.built_for or {}).strip()}"
        else:
            for advice in ways_to_build_less(wheel, target):
                cell_build.job_context.note(advice)
        if checks.test_counts is not None:
            verdict = "ran no test" if ran_nothing(checks.test_counts) else "passed"
            detail += f"; test-command {verdict}{describe_counts(checks.test_counts)}"
        wheelhouse.add(wheel.wheel, entry)
        self._run_context.wheels[target.id] = entry
        placed = wheelhouse.folder / entry.file
        write_installer_copy(target, placed, checks.cxx11_abi, cell_build.work)
        return Outcome("passed", detail)

    def _build(self, cell_build: CellBuild) -> "UnpackedWheel":
        from wheelkiln.steps.repair import repair
        from wheelkiln.steps.wheel_build import build_wheel
        from wheelkiln.wheels.contents import member_names

        from .dockerfile import build_by_dockerfile

        target = cell_build.target
        if target.wheel.dockerfile:
            built = build_by_dockerfile(cell_build, self._builder(target, cell_build.job_context))
        else:
            built = build_wheel(cell_build)
        if files := cell_build.source.tree:
            where = wheel_key(target.name)
            refuse_partial_packages(files, cell_build.source_root, member_names(built), where)
        wheel = repair(cell_build, built)
        self._shared.give_way(target, wheel.wheel)
        return wheel

    def _unpack(self, cell_build: CellBuild, shared: ManifestEntry) -> "UnpackedWheel":
        """Return another cell's wheel as the checks take it."""
        from wheelkiln.wheels.binaries import UnpackedWheel, find_binaries
        from wheelkiln.wheels.wheelfile import unpack

        [wheel] = copy_wheels(self._run_context.wheelhouse, [shared.listed], cell_build.work)
        contents = cell_build.work / "contents"
        unpack(wheel, contents)
        return UnpackedWheel(wheel, shared.version, contents, find_binaries(contents))


@contextmanager
def _advising_on_inputs(cell_build: CellBuild) -> Iterator[None]:
    """If the body fails, add what the cell could not read to the error."""
    log, files = cell_build.job_context.log, cell_build.source.tree
    start = log.size()
    try:
        yield
    except WheelkilnError as error:
        if not files or isinstance(error, DiskFull):
            raise
        where = wheel_key(cell_build.target.name)
        advice = advice_on_inputs(files, cell_build.source_root, log.read_from(start), where)
        raise WheelkilnError("\n".join([str(error), *advice])) from error


def _repeat_command(target: WheelTarget, request: Request, shard: tuple[int, int] | None) -> str:
    if request.active:
        return request.active.command
    flags = [*target.cell.flags, *request.build_flags]
    flags += [("source", request.source), ("verify-cache", request.run.verify_cache)]
    flags += [
        ("nightly", request.nightly),
        ("shard", "/".join(map(str, shard or ()))),
    ]
    return repeat_command("wheels", target.name, flags)
