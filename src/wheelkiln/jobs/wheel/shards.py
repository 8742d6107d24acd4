"""Compiles one share of a cell's files into the cache, for a later build to link."""

import posixpath
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import replace

from wheelkiln.accelerators.cuda.spec import KERNEL_SUFFIXES
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.launcher.api import Settings
from wheelkiln.model.results import Outcome, ShardSummary
from wheelkiln.report.compile_times import SHARED_FILE, read_times
from wheelkiln.runtime.base import Runtime
from wheelkiln.steps.build import build

from .inputs import WheelInputs


def partition(files: Iterable[str], seconds: Mapping[str, float], count: int) -> list[list[str]]:
    """Split files into `count` shares of about equal compile time.

    The slowest file comes first, and each goes to the share with the least work. The result depends
    only on the arguments, so every machine gets the same shares.
    """
    names = sorted(set(files))
    typical = statistics.median([seconds[name] for name in names if name in seconds] or [1])
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [0.0] * count
    # With no times, kernels are dealt out before host code.
    for name in sorted(
        names, key=lambda n: (-seconds.get(n, typical), not n.endswith(KERNEL_SUFFIXES))
    ):
        emptiest = loads.index(min(loads))
        shares[emptiest].append(name)
        loads[emptiest] += max(seconds.get(name, typical), 1e-3)
    return shares


def compile_share(
    inputs: WheelInputs, runtime: Runtime, shard: tuple[int, int], job_context: JobContext
) -> Outcome:
    """Compile this shard's files.

    The build runs twice: first with nothing compiled, to learn its files, and then for the share.
    """
    run_context, target, source = inputs.run_context, inputs.target, inputs.source
    setup = run_context.set_up_build(target, source, inputs.needed, runtime, job_context)
    compiles = job_context.compile_stats
    if compiles is None or target.wheel.dockerfile:
        raise WheelkilnError("only a build that goes through the compile cache can be sharded.")

    def compile_only(files: list[str]) -> WheelkilnError | None:
        """Run the build with empty objects for all other files. Return its error, if it fails."""
        path = str(setup.toolchain.launcher_folder / "settings.json")
        replace(Settings.load(path), share=files).save(path)
        compiles.share = files
        try:
            build(setup, job_context)
        except WheelkilnError as error:
            return error
        finally:
            job_context.progress()
        return None

    failure = compile_only([])
    files = set(compiles.files_left_out)
    if failure and not files:
        raise failure

    seconds = read_times(run_context.project.root / SHARED_FILE).get(target.name, {})
    # A times file of the first release names each file from the package's folder.
    older = {posixpath.join(source.subdirectory, name): time for name, time in seconds.items()}
    share = partition(files, {**older, **seconds}, shard[1])[shard[0] - 1]
    job_context.log.write("\n".join(["this share:", *share]))
    job_context.details.shard = ShardSummary(*shard, files=share)

    if share:
        run_context.stage(source, runtime)
        # A build may well fail once it comes to use an empty object.
        failure = compile_only(share)
        if failure and not compiles.files_compiled.issuperset(share):
            raise failure
    counts = f"{len(share)} of {len(files)} files"
    return Outcome("passed", f"shard {shard[0]}/{shard[1]}: {counts} are in the cache; no wheel")
