"""Runs wheel jobs: skips what is up to date, and builds, repairs and checks the rest."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelkiln.config.request import Request, repeat_command
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import docker_platform, this_platform
from wheelkiln.model.results import Outcome
from wheelkiln.report.compile_times import record_times, seconds_by_file
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.wheels.build_settings import settings_record
from wheelkiln.wheels.manifest import ManifestEntry

from .cross import why_not_built_here
from .inputs import WheelInputs, needed_wheels
from .needs import Needs
from .sharing import SharedWheels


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
        mode = request.runtime or self._run_context.project.config.runtime
        if reason := why_not_built_here(target, mode):
            where = f"it is for {target.cell.platform}, and this machine is {this_platform()}"
            return Outcome("skipped", f"{where}. {reason}".strip())
        inputs, shard = self._inputs(target, job_context), self._shard(target)
        shared = None if shard else self._shared.find(inputs, job_context)
        run_context, work = self._run_context, self._work_folder(target)
        waiting = partial(job_context.enter, "waiting for another run of this cell")
        with run_context.cache.locked(work, waiting):
            if not (request.run.verify_cache or shard) and (entry := self._reuse(inputs, shared)):
                run_context.wheels[target.id] = entry
                return Outcome("skipped", f"{entry.file} is up to date", up_to_date=True)
            try:
                with run_context.runtimes.open(inputs.image, job_context, work=work) as runtime:
                    return self._work_on(inputs, shared, runtime, job_context)
            finally:
                stats = job_context.compile_stats
                if stats and (seconds := seconds_by_file(stats.spans)):
                    record_times(run_context.project.root, {target.name: seconds})

    def open_shell(self, job_context: JobContext, command: str | None) -> int:
        """Run a shell, or one command, in a cell's build environment. Return its status."""
        from .shell import shell_in_cell

        run_context, target = self._run_context, self._targets[job_context.job.id]
        inputs, work = self._inputs(target, job_context), self._work_folder(target)
        with (
            run_context.cache.locked(work),
            run_context.runtimes.open(inputs.image, job_context, work=work) as runtime,
        ):
            return shell_in_cell(inputs, runtime, command, job_context)

    def _shard(self, target: WheelTarget) -> tuple[int, int] | None:
        shard = self._run_context.request.distribution.shard
        return None if target.id in self._unsharded else shard

    def _work_folder(self, target: WheelTarget) -> Path:
        """Return the cell's work folder.

        It is the same in every run, in case a build writes the path into a binary.
        """
        shard = self._shard(target)
        return self._run_context.cache.work / (f"{target.id}-{shard[0]}" if shard else target.id)

    def _inputs(self, target: WheelTarget, job_context: JobContext) -> WheelInputs:
        """Find the image to build in, the source, and the wheels that the cell needs."""
        run_context, cell = self._run_context, target.cell
        image: ContainerImage | None
        if target.wheel.dockerfile:
            # Podman is refused here, before an image is pulled or a toolkit is fetched.
            run_context.runtimes.buildx.engine(job_context.log)
        builder_job = job_context.job.builder
        builder = run_context.images[builder_job] if builder_job else None
        if builder:
            reference = builder.reference(docker_platform(cell.platform))
            image = run_context.runtimes.require_image(reference, job_context)
        elif cell.platform != this_platform():
            image = None
            job_context.note(f"runtime: the host, with compilers for {cell.platform}")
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
        return WheelInputs(run_context, target, source, image, needed, builder)

    def _reuse(self, inputs: WheelInputs, shared: ManifestEntry | None) -> ManifestEntry | None:
        """Return the cell's entry if it is up to date, and is for the shared wheel if any."""
        wheelhouse, target = self._run_context.wheelhouse, inputs.target
        settings = settings_record(self._run_context.project, target)
        for entry in wheelhouse.complete_entries():
            if inputs.match(entry, target.cell) and (shared or entry).sha256 == entry.sha256:
                origin = inputs.source.origin
                if current := wheelhouse.reuse(entry, origin, settings, inputs.departures()):
                    return current
        return None

    def _work_on(
        self,
        inputs: WheelInputs,
        shared: ManifestEntry | None,
        runtime: Runtime,
        job_context: JobContext,
    ) -> Outcome:
        # Imported late: a run with nothing to do should not pay for the steps.
        from .make import check_kept_wheel, check_shared_wheel, make_wheel
        from .shards import compile_share
        from .unchecked import find_unchecked

        if shard := self._shard(inputs.target):
            return compile_share(inputs, runtime, shard, job_context)
        if shared:
            return check_shared_wheel(inputs, runtime, shared, job_context)
        if self._run_context.request.active and (kept := find_unchecked(inputs)):
            return check_kept_wheel(inputs, runtime, kept, job_context)
        return make_wheel(inputs, runtime, self._shared, job_context)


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
