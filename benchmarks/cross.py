"""The time of an aarch64 cell on x86_64, against the same cell for this machine."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wheelkiln.config.schema import Config, Wheel
from wheelkiln.matrix.cells import make_cell
from wheelkiln.steps.base import StepOptions
from wheelkiln.steps.toolchain import find_toolchain
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.units import duration

from .commands import Row
from .kiln import phase_seconds, step_seconds
from .stage import CUDA, Stage, Timing
from .workloads import CAUSAL_CONV1D

_PYTHON, _TORCH = "3.11", "2.14.1"


def cross(archs: list[str]) -> Iterator[Row]:
    """Build causal-conv1d for x86_64, and for aarch64 both after it and with no cached compile."""
    stage = Stage(CAUSAL_CONV1D, [_PYTHON], [_TORCH])
    root = stage.folder / "cross"
    root.mkdir()
    cell = make_cell({"python": _PYTHON, "torch": _TORCH, "cuda": CUDA, "platform": "aarch64"})
    find_toolchain(stage.host, cell, Wheel(), Config()).new_environment(StepOptions(Config()))

    def row(label: str, timing: Timing, compiles: Any) -> Row:
        ratios = f"{timing.seconds / native.seconds:.2f}x"
        ratios += f", CPU {timing.core_seconds / native.core_seconds:.2f}x"
        details = [f"ptxas ran {compiles['ptxas']['miss']}x", step_seconds(root)]
        return label, duration(timing.seconds), "; ".join([ratios, *details, phase_seconds(root)])

    _forget_compiles(stage)
    native, compiles = _build(stage, root, "x86_64", archs)
    yield row("causal-conv1d for x86_64", native, compiles)
    yield row("aarch64 after x86_64", *_build(stage, root, "aarch64", archs))
    _forget_compiles(stage)
    yield row("aarch64 alone", *_build(stage, root, "aarch64", archs))


def _forget_compiles(stage: Stage) -> None:
    remove_tree(stage.cache.compile)
    remove_tree(stage.cache.bytecode)


def _build(stage: Stage, root: Path, platform: str, archs: list[str]) -> tuple[Timing, Any]:
    """Return a cell's time, and its counts of compiles."""
    table = f"""
        [tool.wheelkiln]
        runtime = "host"
        [tool.wheelkiln.wheels.causal-conv1d]
        source = "causal-conv1d==1.7.0"
        archs = {archs}
        matrix.python = {[_PYTHON]}
        matrix.torch = {[_TORCH]}
        matrix.cuda = {[CUDA]}
        matrix.platform = {[platform]}
    """
    remove_tree(root / "wheelhouse")
    timing = stage.build_wheels(root, table)
    [job] = json.loads((root / ".wheelkiln/report.json").read_text())["jobs"]
    return timing, job["compiles"]
