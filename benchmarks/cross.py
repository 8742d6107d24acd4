"""The time of an aarch64 cell on x86_64, against the same cell for this machine."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.units import duration

from .commands import NOXFILE, Row
from .stage import CUDA, Stage, Timing
from .workloads import CAUSAL_CONV1D

_PYTHON, _TORCH = "3.11", "2.14.1"


def cross(archs: list[str]) -> Iterator[Row]:
    """Build causal-conv1d for x86_64, and for aarch64 both after it and with no cached compile."""
    stage = Stage(CAUSAL_CONV1D, [_PYTHON], [_TORCH])
    root = stage.folder / "cross"
    root.mkdir()
    (root / "noxfile.py").write_text(NOXFILE)
    (root / "tasks.py").write_text("from wheelkiln.tasks import *\n")

    _forget_compiles(stage)
    native = _build(stage, root, "x86_64", archs)
    second = _build(stage, root, "aarch64", archs)
    _forget_compiles(stage)
    cold = _build(stage, root, "aarch64", archs)

    rows = {
        "causal-conv1d for x86_64": native,
        "aarch64 alone": cold,
        "aarch64 after x86_64": second,
    }
    for label, (timing, compiles) in rows.items():
        ratios = f"{timing.seconds / native[0].seconds:.2f}x"
        ratios += f", CPU {timing.core_seconds / native[0].core_seconds:.2f}x"
        yield label, duration(timing.seconds), f"{ratios}, ptxas ran {compiles['ptxas']['miss']}x"


def _forget_compiles(stage: Stage) -> None:
    remove_tree(stage.cache.compile)
    remove_tree(stage.cache.bytecode)


def _build(stage: Stage, root: Path, platform: str, archs: list[str]) -> tuple[Timing, Any]:
    """Return a cell's time, without its downloads, and its counts of compiles."""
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
    (root / "pyproject.toml").write_text(table)
    remove_tree(root / "wheelhouse")
    env = {"WHEELKILN_CACHE": str(stage.cache.root)}
    stage.timed([sys.executable, "-m", "invoke", "shell", "--command=true"], env, root)

    timing = stage.timed([sys.executable, "-m", "nox", "-s", "wheels"], env, root)
    [job] = json.loads((root / ".wheelkiln/report.json").read_text())["jobs"]
    return timing, job["compiles"]
