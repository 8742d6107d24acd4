"""Building wheels: wheelkiln against its baselines."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from wheelkiln.accelerators.cuda.spec import default_archs
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.units import duration, size

from .baselines import CcacheLoop, Cibuildwheel, Loop, SccacheLoop
from .commands import Row
from .kiln import Kiln, phase_seconds
from .stage import CUDA, Stage
from .workloads import FLASH_ATTN_SAMPLE, Workload

_PYTHONS = ["3.12", "3.13", "3.11", "3.14"]
_TORCHES = ["2.14.1", "2.13.0", "2.12.1"]


def one_cell(workload: Workload) -> Iterator[Row]:
    stage = Stage(workload, _PYTHONS[:2], _TORCHES[:1])
    plain = Loop(stage).build(*stage.cells[0]).seconds
    yield f"{workload.name}: one plain cell", duration(plain), "1x"
    kiln = Kiln(stage)
    for name, pythons in [
        ("one cell, cold", stage.pythons[:1]),
        ("one more Python", stage.pythons),
    ]:
        seconds = kiln.build(pythons, stage.torches).seconds
        yield name, duration(seconds), f"{seconds / plain:.2f}x; {kiln.step_seconds()}"
    remove_tree(kiln.root / "wheelhouse")
    again = kiln.build(stage.pythons[:1], stage.torches)
    compiled = kiln.count("nvcc", "miss") + kiln.count("c++", "miss")
    detail = f"{again.core_seconds:.1f} core-seconds; {compiled} files compiled"
    detail += f"; {phase_seconds(kiln.root)}"
    yield "the first cell again, from the compile cache", duration(again.seconds), detail


def default_architectures(workload: Workload) -> Iterator[Row]:
    archs = list(map(str, default_archs(CUDA)))
    stage = Stage(replace(workload, archs=archs), _PYTHONS[:1], _TORCHES[:1])
    plain = Loop(stage).build(*stage.cells[0]).seconds
    yield f"{workload.name}, for {' '.join(archs)}: one plain cell", duration(plain), "1x"

    kiln = Kiln(stage)
    seconds = kiln.build(stage.pythons, stage.torches).seconds
    yield "one cell, cold", duration(seconds), f"{seconds / plain:.2f}x; {kiln.step_seconds()}"


def matrix(workload: Workload, image: str | None, every_cell: bool) -> Iterator[Row]:
    stage = Stage(workload, _PYTHONS, _TORCHES[:2])
    cells = stage.cells
    kiln = Kiln(stage)
    cold = kiln.build(stage.pythons, stage.torches, keep_trace_as="matrix").seconds
    yield (
        f"{workload.name}, {len(cells)} cells, cold: wheelkiln",
        duration(cold),
        kiln.step_seconds(),
    )

    def against(name: str, times: list[float], total: float, note: str = "") -> Row:
        method = "" if every_cell else f", from {' and '.join(map(duration, times))} a cell"
        return f"the same: {name}", duration(total) + method, f"{total / cold:.2f}x wheelkiln{note}"

    def uncached(name: str, side: Loop | Cibuildwheel) -> Row:
        times = [side.build(*cell).seconds for cell in (cells if every_cell else cells[:1])]
        return against(name, times, statistics.mean(times) * len(cells))

    def cached(side: CcacheLoop | SccacheLoop) -> Row:
        try:
            times = [side.build(*cell).seconds for cell in (cells if every_cell else cells[:2])]
        finally:
            hits = side.finish()
        # The first Python of each torch finds the cache empty, and the others don't.
        first = len(stage.torches)
        total = sum(times) if every_cell else times[0] * first + times[1] * (len(cells) - first)
        return against(f"the loop with {side.name}", times, total, f" ({hits} hits)")

    yield uncached("pip wheel loop", Loop(stage))
    yield cached(CcacheLoop(stage))
    yield cached(SccacheLoop(stage))
    if image:
        yield uncached("cibuildwheel", Cibuildwheel(stage, image))
    else:
        yield "the same: cibuildwheel", "skipped", "needs --image"

    idle = kiln.build(stage.pythons, stage.torches).seconds
    yield "nothing changed", duration(idle), f"{idle / cold:.2%} of the cold run"
    with (kiln.source / workload.kernels[0]).open("a") as file:
        file.write("\n__global__ void edited() {}\n")
    edited = kiln.build(stage.pythons, stage.torches[:1]).seconds
    compiled = f"{kiln.count('nvcc', 'miss')} .cu and {kiln.count('c++', 'miss')} .cpp compiled"
    yield f"one .cu edited, {len(stage.pythons)} Pythons", duration(edited), compiled


def flash_attn() -> Iterator[Row]:
    stage = Stage(FLASH_ATTN_SAMPLE, _PYTHONS[:2], _TORCHES)
    python, torch = stage.pythons[:1], stage.torches[:1]
    plain = Loop(stage).build(*python, *torch).compile_seconds
    yield "flash-attn sample: one plain compile", duration(plain), "1x"

    kiln = Kiln(stage)
    lone = kiln.build(python, torch, keep_trace_as="flash-lone").compile_seconds
    yield (
        "one cell, cold, compile phase",
        duration(lone),
        f"{lone / plain:.3f}x, peak {size(kiln.peak_bytes())}",
    )
    [expected] = kiln.cubin_digests()
    more = kiln.build(stage.pythons, torch)
    yield (
        "one more Python, compile phase",
        duration(more.compile_seconds),
        f"{more.compile_seconds / plain:.1%}",
    )
    yield "the same, whole run with checks", duration(more.seconds), f"{more.seconds / plain:.1%}"

    kiln = Kiln(stage)
    three = kiln.build(python, stage.torches, keep_trace_as="flash-three").seconds
    same = kiln.cubin_digests().count(expected)
    detail = (
        f"{kiln.count('cicc', 'hit')} cicc hits; {same} of 3 wheels have the lone cell's cubins"
    )
    yield (
        "three torch versions, cold, whole run",
        duration(three),
        f"{three / plain:.2f}x; {detail}",
    )
