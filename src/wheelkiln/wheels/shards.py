"""Compiling one share of a cell's files into the cache, for a later build to link."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ..compiler.settings import Settings
from ..engine.activity import Outcome
from ..errors import WheelkilnError
from ..runtime.cache import remove_tree
from .build import build_wheel
from .sources import Source
from .workbench import Workbench


def partition(files: Iterable[str], seconds: Mapping[str, float], count: int) -> list[list[str]]:
    """The longest first, each to the emptiest share. It depends on its arguments alone."""
    names = sorted(set(files))
    typical = statistics.median([seconds[name] for name in names if name in seconds] or [1])
    shares: list[list[str]] = [[] for _ in range(count)]
    loads = [0.0] * count
    # With no times, kernels are dealt out before host code.
    for name in sorted(names, key=lambda n: (-seconds.get(n, typical), not n.endswith(".cu"))):
        emptiest = loads.index(min(loads))
        shares[emptiest].append(name)
        loads[emptiest] += max(seconds.get(name, typical), 1e-3)
    return shares


def compile_share(
    bench: Workbench, source: Source, shard: tuple[int, int], seconds: Mapping[str, float]
) -> Outcome:
    """The build runs twice: with nothing compiled, to learn its files, and then for the share."""
    activity, tally = bench.activity, bench.activity.tally
    if tally is None or bench.target.wheel.dockerfile:
        raise WheelkilnError("only a build that goes through the compile cache can be sharded.")
    failure = _build(bench, [])
    files = set(tally.files_left_out)
    if failure and not files:
        raise failure
    share = partition(files, seconds, shard[1])[shard[0] - 1]
    activity.log.write("\n".join(["this share:", *share]))
    activity.fields["shard"] = {"index": shard[0], "count": shard[1], "files": share}
    if share:
        remove_tree(bench.source_root)
        source.stage(bench.source_root, activity.log)
        # A build may well fail once it comes to use an empty object.
        failure = _build(bench, share)
        if failure and not tally.files_compiled.issuperset(share):
            raise failure
    counts = f"{len(share)} of {len(files)} files"
    return Outcome("passed", f"shard {shard[0]}/{shard[1]}: {counts} are in the cache; no wheel")


def _build(bench: Workbench, share: list[str]) -> WheelkilnError | None:
    path = str(bench.compilers.launcher_folder / "settings.json")
    replace(Settings.load(path), share=share).save(path)
    try:
        build_wheel(bench)
    except WheelkilnError as error:
        return error
    finally:
        bench.activity.progress()
    return None
