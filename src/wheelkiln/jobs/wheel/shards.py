"""Compiles one share of a cell's files into the cache, for a later build to link."""

import posixpath
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import replace

from wheelkiln.accelerators.cuda.spec import KERNEL_SUFFIXES
from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import CompileStats, Settings
from wheelkiln.model.results import Outcome, ShardSummary
from wheelkiln.sources.resolve import Source
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.steps.wheel_build import build_wheel
from wheelkiln.system.cache_dir import remove_tree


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
    cell_build: CellBuild, source: Source, shard: tuple[int, int], seconds: Mapping[str, float]
) -> Outcome:
    """Compile this shard's files.

    The build runs twice: first with nothing compiled, to learn its files, and then for the share.
    """
    job_context, compile_stats = cell_build.job_context, cell_build.job_context.compile_stats
    if compile_stats is None or cell_build.target.wheel.dockerfile:
        raise WheelkilnError("only a build that goes through the compile cache can be sharded.")
    failure = _build(cell_build, compile_stats, [])
    files = set(compile_stats.files_left_out)
    if failure and not files:
        raise failure
    # A times file of the first release names each file from the package's folder.
    older = {posixpath.join(source.subdirectory, name): time for name, time in seconds.items()}
    share = partition(files, {**older, **seconds}, shard[1])[shard[0] - 1]
    job_context.log.write("\n".join(["this share:", *share]))
    job_context.details.shard = ShardSummary(*shard, files=share)
    if share:
        remove_tree(cell_build.source_root)
        source.stage(cell_build.source_root, job_context.log)
        # A build may well fail once it comes to use an empty object.
        failure = _build(cell_build, compile_stats, share)
        if failure and not compile_stats.files_compiled.issuperset(share):
            raise failure
    counts = f"{len(share)} of {len(files)} files"
    return Outcome("passed", f"shard {shard[0]}/{shard[1]}: {counts} are in the cache; no wheel")


def _build(
    cell_build: CellBuild, compile_stats: CompileStats, share: list[str]
) -> WheelkilnError | None:
    """Run the build, compiling only the files in `share`. Return its error, if it fails."""
    path = str(cell_build.compilers.launcher_folder / "settings.json")
    replace(Settings.load(path), share=share).save(path)
    compile_stats.share = share
    try:
        build_wheel(cell_build)
    except WheelkilnError as error:
        return error
    finally:
        cell_build.job_context.progress()
    return None
