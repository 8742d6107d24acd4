"""`invoke doctor`: checks what this machine has for building, and what it lacks."""

import shutil
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from wheelkiln.accelerators.cuda.devices import LIST_COMMAND
from wheelkiln.config.project import load_project
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher.api import GIB, Machine
from wheelkiln.run import pipeline
from wheelkiln.runtime.engines import Unavailable, find_engine
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.units import counted, size

_ROOM_FOR_TORCH = 10 * GIB
_MEMORY_FOR_TORCH_HEADERS = 4 * GIB


class Finding(NamedTuple):
    """One line of the doctor's output. Only a "problem" makes the command fail."""

    level: Literal["ok", "note", "problem"]
    topic: str
    text: str


def examine(root: Path) -> list[Finding]:
    """Check the configuration and the machine, with no download and no request to a server."""
    runtime, needs_cuda = "auto", False
    try:
        jobs = pipeline.plan_change(root, None, select_all=True).jobs
        runtime = load_project(root).config.runtime
        needs_cuda = any(job.cell.get("cuda", "cpu") != "cpu" for job in jobs)
        config = Finding("ok", "config", f"{counted(len(jobs), 'job')}, runtime {runtime}")
    except WheelkilnError as error:
        config = Finding("problem", "config", str(error))
    return [
        config,
        _resources(),
        _cache(),
        _engine(runtime, needs_cuda),
        _program("git", ["git", "--version"], "git sources and `invoke plan` need it"),
        _program("compiler", ["g++", "--version"], "conda-forge's is fetched when needed"),
        _program("gpu", LIST_COMMAND, "building and checking wheels needs none"),
        Finding("ok", "index", read_indexes().default or "none; find-links only"),
    ]


def _resources() -> Finding:
    machine = Machine()
    memory = machine.memory()
    text = f"{machine.cores()} cores, {size(memory.available)} of {size(memory.total)} memory free"
    if memory.available < _MEMORY_FOR_TORCH_HEADERS:
        return Finding("note", "machine", f"{text}; one large kernel can need 6 GB")
    return Finding("ok", "machine", text)


def _cache() -> Finding:
    cache = Cache()
    try:
        with cache.in_use():
            free = shutil.disk_usage(cache.root).free
    except WheelkilnError as error:
        return Finding("problem", "cache", str(error))
    text = f"{cache.root}, {size(free)} free"
    if free < _ROOM_FOR_TORCH:
        return Finding("note", "cache", f"{text}; each torch version takes about 6 GB")
    return Finding("ok", "cache", text)


def _engine(runtime: str, needs_cuda: bool) -> Finding:
    needs_linux = needs_cuda and sys.platform != "linux"
    if needs_linux and runtime == "host":
        return Finding("problem", "engine", 'CUDA needs a Linux container: set runtime = "auto"')
    try:
        return Finding("ok", "engine", f"{find_engine().program} answers")
    except Unavailable as problem:
        if runtime == "container" or needs_linux:
            return Finding("problem", "engine", f"{problem}. Start Docker or Podman.")
        return Finding("note", "engine", f"{problem}; wheels are built on the host")


def _program(topic: str, argv: list[str], if_missing: str) -> Finding:
    answer = process.query(argv, timeout=20)
    if answer.status:
        return Finding("note", topic, f"no {argv[0]}; {if_missing}")
    return Finding("ok", topic, answer.output.partition("\n")[0])
