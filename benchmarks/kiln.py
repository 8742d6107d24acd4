"""wheelkiln's side, run as a user runs it."""

import hashlib
import json
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wheelkiln.system.cache_dir import remove_tree

from .stage import CUDA, Stage, Timing


def step_seconds(root: Path) -> str:
    """Return how long each kind of compiler step ran in a project's last run."""
    steps = (event for event in _events(root) if "peak_bytes" in event["args"])
    return _totals((step["cat"], step["dur"]) for step in steps)


def phase_seconds(root: Path) -> str:
    """Return how long each phase of the jobs took in a project's last run."""
    phases = (event for event in _events(root) if "peak_bytes" not in event["args"])
    return _totals((phase["name"], phase["dur"]) for phase in phases if "dur" in phase)


def _totals(microseconds: Iterable[tuple[str, float]]) -> str:
    totals: Counter[str] = Counter()
    for name, length in microseconds:
        totals[name] += round(length)
    seconds = ((name, round(total / 1e6, 1)) for name, total in totals.most_common())
    return ", ".join(f"{name} {total} s" for name, total in seconds if total)


def _events(root: Path) -> list[dict[str, Any]]:
    return list(json.loads((root / ".wheelkiln/trace.json").read_text())["traceEvents"])


class Kiln:
    def __init__(self, stage: Stage) -> None:
        """Starts cold: no object or bytecode is cached, and no peak is recorded."""
        self.stage = stage
        self.root = stage.folder / "kiln"
        remove_tree(self.root)
        remove_tree(stage.cache.compile)
        remove_tree(stage.cache.bytecode)
        self.source = stage.fresh_source("kiln/source")

    def build(self, pythons: list[str], torches: list[str], keep_trace_as: str = "") -> Timing:
        workload = self.stage.workload
        lines = ["[tool.wheelkiln]", 'runtime = "host"', "[tool.wheelkiln.matrix]"]
        lines += [f"python = {pythons}", f"torch = {torches}", f"cuda = {[CUDA]}"]
        lines += ["[tool.wheelkiln.wheels.bench]", 'source = "source"', f"archs = {workload.archs}"]
        lines += [f"env.{name} = {value!r}" for name, value in workload.env.items()]
        timing = self.stage.build_wheels(self.root, "\n".join(lines))
        if keep_trace_as:
            shutil.copy(
                self.root / ".wheelkiln/trace.json",
                self.stage.cache.root / f"{keep_trace_as}.trace.json",
            )
        logs = [(self.root / job["log"]).read_text() for job in self.jobs]
        return timing._replace(output="".join(logs))

    def step_seconds(self) -> str:
        return step_seconds(self.root)

    @property
    def jobs(self) -> list[dict[str, Any]]:
        return list(json.loads((self.root / ".wheelkiln/report.json").read_text())["jobs"])

    def count(self, step: str, result: str) -> int:
        return sum(job["compiles"][step][result] for job in self.jobs if "compiles" in job)

    def peak_bytes(self) -> int:
        return int(max(event["args"].get("peak_bytes", 0) for event in _events(self.root)))

    def cubin_digests(self) -> list[str]:
        return [self._cubin_digest(wheel) for wheel in sorted(self.root.glob("wheelhouse/*.whl"))]

    def _cubin_digest(self, wheel: Path) -> str:
        folder = self.stage.folder / "cubins"
        remove_tree(folder)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        cuobjdump = f"{self.stage.toolkit.root}/bin/cuobjdump"
        self.stage.timed([cuobjdump, "--extract-elf", "all", next(folder.glob("*.so"))], cwd=folder)
        cubins = sorted(cubin.read_bytes() for cubin in folder.glob("*.cubin"))
        if not cubins:
            raise SystemExit(f"{wheel.name} holds no cubin")
        return hashlib.sha256(b"".join(cubins)).hexdigest()
