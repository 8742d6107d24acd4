"""Runs wheel jobs: skips what is up to date, and builds, repairs and checks the rest."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.artifacts.build_settings import direct_settings, settings_record
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.compilers import source_date_epoch
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.buildenv.sources import Source
from wheelkiln.buildenv.variables import input_variables
from wheelkiln.config.request import Request, repeat_command
from wheelkiln.frameworks import install_settings
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import docker_platform, this_platform
from wheelkiln.model.image_result import ImageResult
from wheelkiln.model.results import Outcome
from wheelkiln.report.compile_times import SHARED_FILE, read_times, record_times, seconds_by_file
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.runtime.host import BUILD_VARIABLES
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.hashing import make_key

from .shell import kept_on_failure, shell_in_cell


class WheelJobs:
    """The wheel jobs of one run."""

    def __init__(self, run_context: RunContext, targets: Mapping[str, WheelTarget]) -> None:
        self._run_context = run_context
        self._targets = targets

    def run(self, job_context: JobContext) -> Outcome:
        """Build one cell's wheel into the wheelhouse, unless it is up to date."""
        target = self._targets[job_context.job.id]
        job_context.repeat = _repeat_command(target, self._run_context.request)
        if target.cell.platform != this_platform():
            return Outcome(
                "skipped",
                f"it is for {target.cell.platform}, and this machine is {this_platform()}",
            )
        image, source = self._image_and_source(target, job_context)
        inputs = self._inputs(target, source, image)
        work = self._work_folder(target)
        with self._run_context.cache.locked(
            work, lambda: job_context.enter("waiting for another run of this cell")
        ):
            request = self._run_context.request
            must_build = request.run.verify_cache or request.distribution.shard
            settings = settings_record(self._run_context.project, target)
            if not must_build and (
                entry := self._run_context.wheelhouse.reuse(inputs, source.origin, settings)
            ):
                self._run_context.wheels[target.id] = entry
                return Outcome("skipped", f"{entry.file} is up to date", up_to_date=True)
            try:
                return self._build(target, source, image, job_context, inputs)
            finally:
                if seconds := seconds_by_file(
                    job_context.compile_stats.spans if job_context.compile_stats else []
                ):
                    record_times(self._run_context.project.root, {target.name: seconds})

    def open_shell(self, job_context: JobContext, command: str | None) -> int:
        """Run a shell, or one command, in a cell's build environment. Return its status."""
        target = self._targets[job_context.job.id]
        image, source = self._image_and_source(target, job_context)
        work = self._work_folder(target)
        with (
            self._run_context.cache.locked(work),
            self._run_context.runtimes.open(image, job_context, work=work) as runtime,
        ):
            cell_build = CellBuild(self._run_context, target, source, runtime, job_context)
            return shell_in_cell(cell_build, command)

    def _work_folder(self, target: WheelTarget) -> Path:
        """Return the cell's work folder.

        It is the same in every run, in case a build writes the path into a binary.
        """
        shard = self._run_context.request.distribution.shard
        return self._run_context.cache.work / (f"{target.id}-{shard[0]}" if shard else target.id)

    def _builder(self, target: WheelTarget, job_context: JobContext) -> ImageResult | None:
        """Return the image that this run built for the wheel's `builder`, if it has one."""
        return self._run_context.images[job_context.job.needs[0]] if target.builder else None

    def _image_and_source(
        self, target: WheelTarget, job_context: JobContext
    ) -> tuple[ContainerImage | None, Source]:
        """Return the image to build in, or None for the host, and the source."""
        cell = target.cell
        image: ContainerImage | None
        if builder := self._builder(target, job_context):
            reference = builder.reference(docker_platform(cell.platform))
            image = self._run_context.runtimes.require_image(reference, job_context)
        else:
            image = self._run_context.runtimes.choose_image(target.image, cell, job_context)
        if target.archs and target.default_archs:
            archs = " ".join(map(str, target.archs))
            job_context.note(
                f"archs: {archs}, the default for CUDA {cell.cuda}, since none are configured"
            )
        return image, self._run_context.sources.get(target.source, job_context.log)

    def _build(
        self,
        target: WheelTarget,
        source: Source,
        image: ContainerImage | None,
        job_context: JobContext,
        inputs: str,
    ) -> Outcome:
        # Imported late: a run with nothing to do should not pay for them.
        from .build import build_wheel
        from .checks import Checks
        from .dockerfile import build_by_dockerfile
        from .installer_copy import write_installer_copy
        from .record import manifest_entry, own_files_read
        from .repair import repair

        with self._run_context.runtimes.open(
            image, job_context, work=self._work_folder(target)
        ) as runtime:
            frozen = self._run_context.sources.frozen(source, self._run_context.folder)
            cell_build = CellBuild(self._run_context, target, frozen, runtime, job_context)
            if shard := self._run_context.request.distribution.shard:
                from .shards import compile_share

                times = read_times(self._run_context.project.root / SHARED_FILE)
                return compile_share(cell_build, frozen, shard, times.get(target.name, {}))
            with kept_on_failure(cell_build, image):
                if target.wheel.dockerfile:
                    built = build_by_dockerfile(cell_build, self._builder(target, job_context))
                else:
                    built = build_wheel(cell_build)
                wheel = repair(cell_build, built)
                # The checks move the copy of the source away, so its links are followed first.
                files_read = own_files_read(cell_build, source)
                checks = Checks(cell_build, wheel)
                checks.run()
            entry = manifest_entry(
                cell_build, wheel, checks, image, source.origin, inputs, files_read
            )
            self._run_context.wheelhouse.add(wheel.wheel, entry)
            self._run_context.wheels[target.id] = entry
            placed = self._run_context.wheelhouse.folder / wheel.wheel.name
            write_installer_copy(target, placed, checks.cxx11_abi, cell_build.work)
        return Outcome("passed", f"wheelhouse/{wheel.wheel.name}")

    def _inputs(self, target: WheelTarget, source: Source, image: ContainerImage | None) -> str:
        """Return a digest of all that affects a wheel and is known without setting its cell up."""
        config = self._run_context.project.config
        wheel = direct_settings(target.wheel)
        variables = input_variables(target.wheel, self._run_context.cache)
        if image:
            system: object = [image.id, config.container_args]
        else:
            compiler = process.query([os.environ.get("CXX") or "g++", "--version"]).output
            system = [compiler, [os.environ.get(name) for name in BUILD_VARIABLES]]
        return make_key(
            __version__,
            [target.name, target.cell, target.archs, msgspec.to_builtins(wheel), variables],
            [source.hash, source.subdirectory, source.git_state, source_date_epoch()],
            [system, install_settings(config), config.cache.fingerprints, target.nightly],
            dict(target.build_args),
        )


def _repeat_command(target: WheelTarget, request: Request) -> str:
    flags = [*target.cell.flags, *request.build_flags]
    flags += [("source", request.source), ("verify-cache", request.run.verify_cache)]
    flags += [
        ("nightly", request.nightly),
        ("shard", "/".join(map(str, request.distribution.shard or ()))),
    ]
    return repeat_command("wheels", target.name, flags)
