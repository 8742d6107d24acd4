"""The size and the import time of a merged wheel, against one cell's wheel."""

import json
import statistics
import zipfile
from collections.abc import Iterator
from pathlib import Path

from wheelkiln.system.units import size

from .commands import Row
from .stage import CUDA, Stage
from .workloads import CAUSAL_CONV1D

_PYTHON = "3.11"
_TORCHES = ["2.12.1", "2.13.0", "2.14.1"]
_IMPORTS = 30
# torch takes seconds to import, which would drown the difference. So it is imported once, and each
# forked child times the extension alone.
_TIME_IMPORTS = """
import os, sys, time, torch
for folder in sys.argv[1:]:
    if not os.fork():
        sys.path.insert(0, folder)
        started = time.perf_counter()
        import causal_conv1d_cuda
        print("import took", time.perf_counter() - started, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


def merging(archs: list[str]) -> Iterator[Row]:
    """Merge causal-conv1d for three torch versions, with and without shared device code."""
    stage = Stage(CAUSAL_CONV1D, [_PYTHON], _TORCHES[-1:])
    root = stage.folder / "merging"
    root.mkdir()
    for shared in (False, True):
        one_cell, merged = _build(stage, root, archs, shared=shared)
        if not shared:
            yield "causal-conv1d: one cell's wheel", size(one_cell.stat().st_size), "1x"
        label = "three torch versions, merged" + (", with share-device-code" if shared else "")
        ratio = merged.stat().st_size / one_cell.stat().st_size
        yield label, size(merged.stat().st_size), f"{ratio:.2f}x"
        plain, chosen = _import_seconds(stage, [one_cell, merged])
        yield "the same: import", f"{chosen * 1000:.1f}ms", f"one cell's: {plain * 1000:.1f}ms"


def _build(stage: Stage, root: Path, archs: list[str], *, shared: bool) -> tuple[Path, Path]:
    """Return the newest torch's wheel, and the merged one."""
    table = f"""
        [tool.wheelkiln]
        runtime = "host"
        [tool.wheelkiln.wheels.causal-conv1d]
        matrix = {{ python = {[_PYTHON]}, torch = {_TORCHES}, cuda = {[CUDA]} }}
        archs = {archs}
        merge = true
        share-device-code = {json.dumps(shared)}
    """
    stage.build_wheels(root, table)
    entries = json.loads((root / "wheelhouse/manifest.json").read_bytes())["wheels"]
    files = {entry["cell"].get("torch"): root / "wheelhouse" / entry["file"] for entry in entries}
    return files[_TORCHES[-1]], files[None]


def _import_seconds(stage: Stage, wheels: list[Path]) -> list[float]:
    """Return the median time of importing each wheel's extension, in alternating runs."""
    environment = stage.folder / "env"
    folders = [environment / f"unpacked-{index}" for index in range(len(wheels))]
    for wheel, folder in zip(wheels, folders, strict=True):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
    python = environment / "bin/python"
    lines = stage.timed([python, "-c", _TIME_IMPORTS, *folders * _IMPORTS]).output.splitlines()
    seconds = [float(line.split()[-1]) for line in lines if line.startswith("import took")]
    return [statistics.median(seconds[index :: len(wheels)]) for index in range(len(wheels))]
