"""Small wheels that gcc makes in a moment, and the steps that take them, with no project."""

import subprocess
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from support import MODULE_C, PYTHON, make_wheel

from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import Folder
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher.api import Arch
from wheelkiln.matrix.cells import make_cell
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.steps.base import SourceCopy, StepOptions
from wheelkiln.steps.build import BuiltWheel
from wheelkiln.steps.check import CHECKS, check
from wheelkiln.steps.checks.base import Subject
from wheelkiln.steps.repair import repair
from wheelkiln.steps.toolchain import find_toolchain
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log
from wheelkiln.wheels.wheelfile import open_wheel

CP = "cp" + PYTHON.replace(".", "")
LINUX = f"linux_{this_platform()}"
MODULE = "tiny/_C" + sysconfig.get_config_var("EXT_SUFFIX")
ANSWER = "int answer(void) { return 42; }"
HELPER = "int helper(void) { return 42; }"
CALLS_HELPER = "int helper(void); int answer(void) { return helper(); }"


@cache
def library(code, *flags, compiler=("gcc", "-xc", "-fPIC")):
    """Return the bytes of a shared library. Each is compiled once."""
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "source.cu"), Path(folder, "out.so")
        source.write_text(code)
        subprocess.run([*compiler, source, "-shared", *map(str, flags), "-o", output], check=True)
        return output.read_bytes()


def module(code=ANSWER, *flags):
    """Return the bytes of the extension module `_C`, whose `answer` is in `code`."""
    return library(
        f"#define _GNU_SOURCE\n{MODULE_C}{code}", f"-I{sysconfig.get_path('include')}", *flags
    )


def kernels(toolkit, *archs):
    """Return the bytes of a library that has device code for these architectures."""
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    flags = ["-Xcompiler=-fPIC", "-cudart=static", *targets]
    return library("__global__ void kernel() {}", *flags, compiler=(toolkit.nvcc,))


def sample(folder, files, requires=(), tags=None, version="1.0"):
    """Return a wheel of the package `tiny`, with these files."""
    is_native = any(isinstance(content, bytes) for content in files.values())
    tags = tags or (f"{CP}-{CP}-{LINUX}" if is_native else "py3-none-any")
    return make_wheel(folder, "tiny", version, {"tiny/__init__.py": "", **files}, requires, tags)


class Steps:
    """Calls the steps, each time in a new work folder, and keeps their warnings."""

    def __init__(self):
        self.notes, self.warnings = [], []

    def enter(self, phase, *, compiles=False):
        pass

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)

    def set_up(self, cell=(), archs=(), accept=(), **keys):
        cache = Cache()
        cache.work.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(dir=cache.work))
        host = Host(cache, read_indexes(), Log(work / "log"), work, this_platform())
        table, config, cell = Wheel(**keys), Config(accept=list(accept)), make_cell(dict(cell))
        archs = list(map(Arch.parse, archs))
        target = WheelTarget("tiny", table, Folder(work), cell, archs, False, None)
        return target, find_toolchain(host, cell, table, config), StepOptions(config)

    def repair(self, wheel, site=None, **settings):
        target, toolchain, options = self.set_up(**settings)
        if toolchain.cuda_home:
            toolchain.cuda_home.assemble([])
        return repair(BuiltWheel(wheel, site), target, toolchain, options, self)

    def check(self, wheel, *names, stops=False, source=None, **settings):
        """Return the findings of the named checks, or of all."""
        target, toolchain, options = self.set_up(**settings)
        unpacked = open_wheel(wheel, toolchain.runtime.work / "contents")
        subject = Subject(
            unpacked, target, toolchain, options, source and SourceCopy(source, source)
        )
        return check(subject, self, names or CHECKS, stops=stops).findings

    def failure(self, wheel, name, **settings):
        """Return the text of a check that must fail."""
        finding = self.check(wheel, "install", name, **settings)[name]
        assert finding.status == "failed", finding
        return f"{finding.detail}\n{finding.advice}"
