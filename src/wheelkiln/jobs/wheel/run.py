"""Running wheel jobs: skip what is up to date; build, repair and check the rest."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.artifacts.wheelhouse import ManifestEntry, runtime_fields
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.compilers import source_date_epoch
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.buildenv.sources import Source, Sources
from wheelkiln.buildenv.variables import deciding_variables
from wheelkiln.config.request import Request, repeat_command
from wheelkiln.matrix.cells import docker_platform, this_platform
from wheelkiln.model.image_result import ImageResult
from wheelkiln.report.compile_times import SHARED_FILE, read_times, record_times, seconds_by_file
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.runtime.host import BUILD_VARIABLES
from wheelkiln.scheduler.job_context import JobContext, Outcome
from wheelkiln.system import process
from wheelkiln.system.hashing import make_key

from .plan import WheelTarget


class WheelJobs:
    def __init__(
        self,
        run_context: RunContext,
        targets: dict[str, WheelTarget],
        warn: Callable[[str], None],
        pins: Mapping[str, str],
    ) -> None:
        self._run_context = run_context
        self._targets = targets
        self._sources = Sources(run_context.cache, run_context.indexes, warn, pins)

    def run(self, job_context: JobContext) -> Outcome:
        target = self._targets[job_context.job.id]
        job_context.repeat = _repeat_command(target, self._run_context.request)
        if target.cell.platform != this_platform():
            return Outcome(
                "skipped",
                f"it is for {target.cell.platform}, and this machine is {this_platform()}",
            )
        image, source = self._locate(target, job_context)
        inputs = self._inputs(target, source, image)
        work = self._work_folder(target)
        with self._run_context.cache.locked(
            work, lambda: job_context.enter("waiting for another run of this cell")
        ):
            origin = {**source.origin, "hash": source.hash}
            request = self._run_context.request
            must_build = request.verify_cache or request.shard
            if not must_build and (entry := self._run_context.wheelhouse.reuse(inputs, origin)):
                self._run_context.wheels[target.id] = entry
                return Outcome("skipped", f"{entry['file']} is up to date", up_to_date=True)
            try:
                return self._build(
                    target, source, image, job_context, {"source": origin, "inputs": inputs}
                )
            finally:
                if seconds := seconds_by_file(
                    job_context.compile_stats.spans if job_context.compile_stats else []
                ):
                    record_times(self._run_context.project.root, {target.name: seconds})

    def open_shell(self, job_context: JobContext, command: str | None) -> int:
        from .build import install_requirements

        target = self._targets[job_context.job.id]
        image, source = self._locate(target, job_context)
        work = self._work_folder(target)
        with (
            self._run_context.cache.locked(work),
            self._run_context.open_runtime(image, job_context, work=work) as runtime,
        ):
            cell_build = CellBuild(self._run_context, target, source, runtime, job_context)
            install_requirements(cell_build)
            # Start-up files would put the machine's own Python and compilers first on PATH.
            shell = ["bash", "--norc"] if cell_build.runtime.which("bash") else ["sh"]
            env = cell_build.build_env | {
                "TERM": os.environ.get("TERM", "dumb"),
                "PS1": f"({target.name}) $ ",
            }
            argv = [*shell, "-c", command] if command else shell
            try:
                return cell_build.runtime.interactive(argv, env, cell_build.source_folder)
            finally:
                cell_build.environment.check_shared_files()

    def build_sdist(self, name: str, folder: Path, job_context: JobContext) -> tuple[Path, str]:
        """Gives the file, and the hash of the source that it was made from."""
        from wheelkiln.buildenv.sdist import build_sdist

        target = next(target for target in self._targets.values() if target.name == name)
        source = self._sources.get(target.source, job_context.log)
        frozen = self._sources.frozen(source, self._run_context.folder)
        return build_sdist(self._run_context, target, frozen, folder, job_context), source.hash

    def _work_folder(self, target: WheelTarget) -> Path:
        """The same for every run, in case a build writes it into a binary after all."""
        shard = self._run_context.request.shard
        return self._run_context.cache.work / (f"{target.id}-{shard[0]}" if shard else target.id)

    def _builder(self, target: WheelTarget, job_context: JobContext) -> ImageResult | None:
        return self._run_context.images[job_context.job.needs[0]] if target.builder else None

    def _locate(
        self, target: WheelTarget, job_context: JobContext
    ) -> tuple[ContainerImage | None, Source]:
        cell = target.cell
        image: ContainerImage | None
        if builder := self._builder(target, job_context):
            reference = builder.reference(docker_platform(cell.platform))
            image = self._run_context.require_image(reference, job_context)
        else:
            image = self._run_context.choose_image(target.image, cell, job_context)
        if target.archs and target.default_archs:
            archs = " ".join(map(str, target.archs))
            job_context.note(
                f"archs: {archs}, the default for CUDA {cell.cuda}, since none are configured"
            )
        return image, self._sources.get(target.source, job_context.log)

    def _build(
        self,
        target: WheelTarget,
        source: Source,
        image: ContainerImage | None,
        job_context: JobContext,
        provenance: ManifestEntry,
    ) -> Outcome:
        # Imported late: a run with nothing to do should not pay for them.
        from .build import build_wheel
        from .checks import Checks
        from .dockerfile import build_by_dockerfile
        from .installer_copy import write_installer_copy
        from .repair import repair

        with self._run_context.open_runtime(
            image, job_context, work=self._work_folder(target)
        ) as runtime:
            frozen = self._sources.frozen(source, self._run_context.folder)
            cell_build = CellBuild(self._run_context, target, frozen, runtime, job_context)
            if shard := self._run_context.request.shard:
                from .shards import compile_share

                times = read_times(self._run_context.project.root / SHARED_FILE)
                return compile_share(cell_build, frozen, shard, times.get(target.name, {}))
            if target.wheel.dockerfile:
                wheel = repair(
                    cell_build, build_by_dockerfile(cell_build, self._builder(target, job_context))
                )
            else:
                wheel = repair(cell_build, build_wheel(cell_build))
            checks = Checks(cell_build, wheel)
            checks.run()
            entry: ManifestEntry = {
                "name": target.name,
                "version": wheel.version,
                "cell": target.cell.to_json(),
            }
            entry |= provenance | _built_with(cell_build, image)
            entry |= {"cxx11_abi": checks.cxx11_abi, "checks": checks.results}
            self._run_context.wheels[target.id] = self._run_context.wheelhouse.add(
                wheel.wheel, entry
            )
            placed = self._run_context.wheelhouse.folder / wheel.wheel.name
            write_installer_copy(target, placed, checks.cxx11_abi, cell_build.work)
        return Outcome("passed", f"wheelhouse/{wheel.wheel.name}")

    def _inputs(self, target: WheelTarget, source: Source, image: ContainerImage | None) -> str:
        """All that decides a wheel, as far as it can be known without setting its cell up."""
        config = self._run_context.project.config
        wheel = msgspec.structs.replace(
            target.wheel,
            source="",
            default=True,
            paths=None,
            matrix=None,
            archs=None,
            image=None,
            shards=1,
        )
        variables = deciding_variables(target.wheel)
        if image:
            system: object = [image.id, config.container_args]
        else:
            compiler = process.query([os.environ.get("CXX") or "g++", "--version"]).output
            system = [compiler, [os.environ.get(name) for name in BUILD_VARIABLES]]
        return make_key(
            __version__,
            [target.name, target.cell, target.archs, msgspec.to_builtins(wheel), variables],
            [source.hash, source.subdirectory, source.git_state, source_date_epoch()],
            [system, config.torch_index, config.cache.fingerprints, target.nightly],
            dict(target.build_args),
        )


def _built_with(cell_build: CellBuild, image: ContainerImage | None) -> ManifestEntry:
    compile_stats = cell_build.job_context.compile_stats
    # A Dockerfile's compilers are its own.
    toolkit, gcc = (
        (None, None)
        if cell_build.target.wheel.dockerfile
        else (cell_build.compilers.toolkit, cell_build.compilers.gcc)
    )
    if compile_stats:
        compile_stats.update()
    return {
        **runtime_fields(image),
        "compilers": {
            "nvcc": toolkit and toolkit.version,
            "c++": gcc and gcc.version,
        },
        "python": cell_build.python.version,
        "torch": None,
        cell_build.target.cell.framework or "torch": cell_build.framework_version,
        "archs": list(map(str, cell_build.target.archs)),
        "fingerprinted_files": compile_stats.fingerprinted_files if compile_stats else 0,
        "wheelkiln": __version__,
    }


def _repeat_command(target: WheelTarget, request: Request) -> str:
    flags = [*target.cell.flags, *request.arch_flags, *request.runtime_flags]
    flags += [("source", request.source), ("verify-cache", request.verify_cache)]
    flags += [("nightly", request.nightly), ("shard", "/".join(map(str, request.shard or ())))]
    return repeat_command("wheels", target.name, flags)
