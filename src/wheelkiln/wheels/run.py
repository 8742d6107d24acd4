"""Running wheel jobs: skip what is up to date; build, repair and check the rest."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from .. import __version__, process
from ..compiler.store import make_key
from ..config.cells import docker_platform, this_platform
from ..config.request import Request, repeat_command
from ..engine.activity import Activity, Outcome
from ..runtime.engines import Image
from ..runtime.host import BUILD_VARIABLES
from ..workspace.compilers import source_date_epoch
from ..workspace.images import Built
from ..workspace.manifest import Entry, runtime_fields
from ..workspace.shared import Shared
from ..workspace.times import SHARED_FILE, read_times, record_times, seconds_by_file
from ..workspace.variables import deciding_variables
from .plan import Target
from .sources import Source, Sources
from .workbench import Workbench


class WheelJobs:
    def __init__(
        self,
        shared: Shared,
        targets: dict[str, Target],
        warn: Callable[[str], None],
        pins: Mapping[str, str],
    ) -> None:
        self._shared = shared
        self._targets = targets
        self._sources = Sources(shared.cache, shared.indexes, warn, pins)

    def run(self, activity: Activity) -> Outcome:
        target = self._targets[activity.job.id]
        activity.repeat = _repeat_command(target, self._shared.request)
        if target.cell.platform != this_platform():
            return Outcome(
                "skipped",
                f"it is for {target.cell.platform}, and this machine is {this_platform()}",
            )
        image, source = self._locate(target, activity)
        inputs = self._inputs(target, source, image)
        work = self._work_folder(target)
        with self._shared.cache.locked(
            work, lambda: activity.enter("waiting for another run of this cell")
        ):
            origin = {**source.origin, "hash": source.hash}
            request = self._shared.request
            must_build = request.verify_cache or request.shard
            if not must_build and (entry := self._shared.wheelhouse.reuse(inputs, origin)):
                self._shared.wheels[target.id] = entry
                return Outcome("skipped", f"{entry['file']} is up to date", up_to_date=True)
            try:
                return self._build(
                    target, source, image, activity, {"source": origin, "inputs": inputs}
                )
            finally:
                if seconds := seconds_by_file(activity.tally.spans if activity.tally else []):
                    record_times(self._shared.project.root, {target.name: seconds})

    def open_shell(self, activity: Activity, command: str | None) -> int:
        from .build import install_requirements

        target = self._targets[activity.job.id]
        image, source = self._locate(target, activity)
        work = self._work_folder(target)
        with (
            self._shared.cache.locked(work),
            self._shared.open_runtime(image, activity, work=work) as runtime,
        ):
            bench = Workbench(self._shared, target, source, runtime, activity)
            install_requirements(bench)
            # Start-up files would put the machine's own Python and compilers first on PATH.
            shell = ["bash", "--norc"] if bench.runtime.which("bash") else ["sh"]
            env = bench.build_env | {
                "TERM": os.environ.get("TERM", "dumb"),
                "PS1": f"({target.name}) $ ",
            }
            argv = [*shell, "-c", command] if command else shell
            try:
                return bench.runtime.interactive(argv, env, bench.source_folder)
            finally:
                bench.environment.check_shared_files()

    def build_sdist(self, name: str, folder: Path, activity: Activity) -> tuple[Path, str]:
        """Gives the file, and the hash of the source that it was made from."""
        from .own_sdist import build_sdist

        target = next(target for target in self._targets.values() if target.name == name)
        source = self._sources.get(target.source, activity.log)
        frozen = self._sources.frozen(source, self._shared.folder)
        return build_sdist(self._shared, target, frozen, folder, activity), source.hash

    def _work_folder(self, target: Target) -> Path:
        """The same for every run, in case a build writes it into a binary after all."""
        shard = self._shared.request.shard
        return self._shared.cache.work / (f"{target.id}-{shard[0]}" if shard else target.id)

    def _builder(self, target: Target, activity: Activity) -> Built | None:
        return self._shared.images[activity.job.needs[0]] if target.builder else None

    def _locate(self, target: Target, activity: Activity) -> tuple[Image | None, Source]:
        cell = target.cell
        image: Image | None
        if builder := self._builder(target, activity):
            reference = builder.reference(docker_platform(cell.platform))
            image = self._shared.require_image(reference, activity)
        else:
            image = self._shared.choose_image(target.image, cell, activity)
        if target.archs and target.default_archs:
            archs = " ".join(map(str, target.archs))
            activity.note(
                f"archs: {archs}, the default for CUDA {cell.cuda}, since none are configured"
            )
        return image, self._sources.get(target.source, activity.log)

    def _build(
        self,
        target: Target,
        source: Source,
        image: Image | None,
        activity: Activity,
        provenance: Entry,
    ) -> Outcome:
        # Imported late: a run with nothing to do should not pay for them.
        from .build import build_wheel
        from .checks import Checks
        from .dockerfile import build_by_dockerfile
        from .installer_copy import write_installer_copy
        from .repair import repair

        with self._shared.open_runtime(image, activity, work=self._work_folder(target)) as runtime:
            frozen = self._sources.frozen(source, self._shared.folder)
            bench = Workbench(self._shared, target, frozen, runtime, activity)
            if shard := self._shared.request.shard:
                from .shards import compile_share

                times = read_times(self._shared.project.root / SHARED_FILE)
                return compile_share(bench, frozen, shard, times.get(target.name, {}))
            if target.wheel.dockerfile:
                wheel = repair(bench, build_by_dockerfile(bench, self._builder(target, activity)))
            else:
                wheel = repair(bench, build_wheel(bench))
            checks = Checks(bench, wheel)
            checks.run()
            entry: Entry = {
                "name": target.name,
                "version": wheel.version,
                "cell": target.cell.to_json(),
            }
            entry |= provenance | _built_with(bench, image)
            entry |= {"cxx11_abi": checks.cxx11_abi, "checks": checks.results}
            self._shared.wheels[target.id] = self._shared.wheelhouse.add(wheel.wheel, entry)
            placed = self._shared.wheelhouse.folder / wheel.wheel.name
            write_installer_copy(target, placed, checks.cxx11_abi, bench.work)
        return Outcome("passed", f"wheelhouse/{wheel.wheel.name}")

    def _inputs(self, target: Target, source: Source, image: Image | None) -> str:
        """All that decides a wheel, as far as it can be known without setting its cell up."""
        config = self._shared.project.config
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


def _built_with(bench: Workbench, image: Image | None) -> Entry:
    tally = bench.activity.tally
    # A Dockerfile's compilers are its own.
    toolkit, gcc = (
        (None, None)
        if bench.target.wheel.dockerfile
        else (bench.compilers.toolkit, bench.compilers.gcc)
    )
    if tally:
        tally.update()
    return {
        **runtime_fields(image),
        "compilers": {
            "nvcc": toolkit and toolkit.version,
            "c++": gcc and gcc.version,
        },
        "python": bench.python.version,
        "torch": None,
        bench.target.cell.framework or "torch": bench.framework_version,
        "archs": list(map(str, bench.target.archs)),
        "fingerprinted_files": tally.fingerprinted_files if tally else 0,
        "wheelkiln": __version__,
    }


def _repeat_command(target: Target, request: Request) -> str:
    flags = [*target.cell.flags, *request.arch_flags, *request.runtime_flags]
    flags += [("source", request.source), ("verify-cache", request.verify_cache)]
    flags += [("nightly", request.nightly), ("shard", "/".join(map(str, request.shard or ())))]
    return repeat_command("wheels", target.name, flags)
