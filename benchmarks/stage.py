"""What every side of a comparison is given: the same source, toolkit, Pythons and downloads."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelkiln.accelerators.cuda.toolkit import find_toolkit
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import Release
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.matrix.cells import make_cell
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.sources.resolve import Sources
from wheelkiln.steps.toolchain import find_toolchain
from wheelkiln.system.cache_dir import Cache, remove_tree
from wheelkiln.system.log import Log
from wheelkiln.toolchain.python import find_python

from .commands import NOXFILE
from .workloads import Workload

CUDA = "13.0"
BUILD_TOOLS = ["setuptools", "wheel", "ninja", "packaging", "pip"]


class Timing(NamedTuple):
    seconds: float
    output: str
    core_seconds: float = 0

    @property
    def compile_seconds(self) -> float:
        """What a sample's setup.py measured around its compiles and its link."""
        return sum(map(float, re.findall(r"compile phase: ([\d.]+)", self.output)))


class Stage:
    def __init__(self, workload: Workload, pythons: list[str], torches: list[str]) -> None:
        self.workload, self.pythons, self.torches = workload, pythons, torches
        self.cache = Cache()
        self.folder = self.cache.root / "bench"
        remove_tree(self.folder)
        self.folder.mkdir(parents=True)
        self.log = Log(self.cache.root / "bench.log")
        indexes = read_indexes()
        self.host = Host(self.cache, indexes, self.log, self.folder, this_platform())
        self._source = Path(__file__).with_name("ordinary")
        if workload.release:
            sources = Sources(self.cache, indexes, self.folder)
            self._source = sources.get(Release(*workload.release), self.log).root
        self.toolkit = find_toolkit(self.host, CUDA, {})
        self.interpreters = {v: find_python(self.host, v).executable for v in pythons}
        for python, torch in self.cells:
            cell = make_cell({"python": python, "torch": torch, "cuda": CUDA})
            find_toolchain(self.host, cell, Wheel(), Config())
            print(f"downloading for Python {python}, torch {torch}", flush=True)
            self.new_environment(self.interpreters[python], torch, self.folder / "env")

    @property
    def cells(self) -> list[tuple[str, str]]:
        return [(python, torch) for torch in self.torches for python in self.pythons]

    def fresh_source(self, name: str) -> Path:
        remove_tree(self.folder / name)
        self.workload.lay_out(self._source, self.folder / name)
        return self.folder / name

    def new_environment(self, python: str, torch: str, path: Path, *more: str) -> float:
        """By uv, with hard links: no baseline is charged for copying torch."""
        remove_tree(path)
        uv = self.host.uv
        install = [uv, "pip", "install", "--link-mode=hardlink", "--python", str(path)]
        steps = [[uv, "venv", "--python", python, str(path)]]
        steps.append([*install, f"torch==={torch}", *BUILD_TOOLS, *more])
        return sum(self.timed(argv).seconds for argv in steps)

    def build_wheels(self, root: Path, table: str) -> Timing:
        """Run `nox -s wheels` in a project that has this pyproject.toml."""
        (root / "noxfile.py").write_text(NOXFILE)
        (root / "pyproject.toml").write_text(table)
        env = {"WHEELKILN_CACHE": str(self.cache.root)}
        return self.timed([sys.executable, "-m", "nox", "-s", "wheels"], env, root)

    def timed(
        self, argv: Sequence[str | Path], env: Mapping[str, str] = {}, cwd: Path | None = None
    ) -> Timing:
        started, core_seconds_before = time.monotonic(), _core_seconds()
        done = subprocess.run(
            argv,
            env={**self.host.env, **env},
            cwd=cwd or self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        core_seconds = _core_seconds() - core_seconds_before
        timing = Timing(time.monotonic() - started, done.stdout, core_seconds)
        self.log.write(done.stdout)
        if done.returncode:
            raise SystemExit(f"{argv[0]} failed; see {self.log.path}\n{timing.output[-2000:]}")
        return timing


def _core_seconds() -> float:
    """The CPU time of all the commands that have ended."""
    times = os.times()
    return times.children_user + times.children_system
