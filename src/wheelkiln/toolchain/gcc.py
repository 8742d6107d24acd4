"""Finds a cell's host compiler: the runtime's own, or conda-forge's."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

from .conda import conda_prefix, conda_subdir
from .manylinux import GLIBC_MINOR, restrict_to_manylinux

_FETCHED = 13
_FETCHED_FOR_ANOTHER_PLATFORM = 14
# Raise it when a fetched gcc is prepared differently.
_REVISION = 7
_LIBRARIES = (
    *("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1"),
    *("libatomic.so.1", "libquadmath.so.0", "libitm.so.1"),
)


class Gcc(NamedTuple):
    """A C and a C++ compiler that belong together."""

    cc: str
    cxx: str
    version: str
    prefix: str | None = None
    """The compiler's conda prefix, if it was fetched."""

    @property
    def programs(self) -> Path:
        """The folder with a fetched compiler and its binutils, under their usual names."""
        return Path(self.prefix or "", "programs")

    @property
    def libraries(self) -> Path:
        """The folder with a fetched compiler's shared libraries, such as libgomp."""
        return Path(self.prefix or "", "libraries")

    @property
    def sysroot(self) -> Path:
        """The folder with a fetched compiler's glibc."""
        return next(Path(self.prefix or "").glob("*/sysroot"))


class GccLimits(NamedTuple):
    """The major versions of gcc that a cell can use."""

    oldest: int
    newest: int | None
    limited_by: str
    """What sets `newest`, for messages."""

    def problem_with(self, version: str) -> str | None:
        """Return why this version of gcc can't be used, or None if it can."""
        major = _major(version)
        if self.newest and major > self.newest:
            return f"{self.limited_by} supports gcc up to {self.newest}"
        return f"this cell needs gcc {self.oldest} or later" if major < self.oldest else None


def find_gcc(
    runtime: Runtime, env: Mapping[str, str], limits: GccLimits | None, wanted: int | None = None
) -> Gcc | None:
    """Return the runtime's compiler if it is within `limits`, and otherwise fetch one.

    `wanted` is the major version that the `gcc` key asks for. With neither, the cell may need no
    compiler at all, so none is fetched.
    """
    installed = installed_gcc(runtime, env, limits, wanted)
    if installed or not (limits or wanted):
        return installed
    return fetch_gcc(runtime, runtime.platform, limits, wanted)


def installed_gcc(
    runtime: Runtime, env: Mapping[str, str], limits: GccLimits | None, wanted: int | None
) -> Gcc | None:
    """Return the runtime's own compiler, or None if it has none that fits."""
    named = env.get("CXX")
    installed = _describe(runtime, env.get("CC"), named or "g++")
    if named and not installed:
        raise WheelkilnError(f"CXX is {named!r}, which is no compiler that runs here. Unset it.")
    if wanted:
        _require_within(limits, wanted)
        # The key outranks CXX, which images and shells set for their own reasons.
        for candidate in (installed, _describe(runtime, None, f"g++-{wanted}")):
            if candidate and not _is_clang(candidate) and _major(candidate.version) == wanted:
                return candidate
        return None
    if not (limits and installed) or _is_clang(installed):
        return installed

    problem = limits.problem_with(installed.version)
    if problem and named:
        raise WheelkilnError(
            f"CXX is {named}, which is gcc {installed.version}, but {problem}. "
            "Unset CXX, and a gcc that fits is found or fetched."
        )
    if problem:
        runtime.log.write(f"gcc {installed.version} is not used: {problem}")
    return None if problem else installed


def fetch_gcc(
    runtime: Runtime, platform: str, limits: GccLimits | None, wanted: int | None = None
) -> Gcc:
    """Return conda-forge's gcc, which runs in the runtime and builds for `platform`'s manylinux."""
    if wanted:
        _require_within(limits, wanted)
    usual = _FETCHED if platform == runtime.platform else _FETCHED_FOR_ANOTHER_PLATFORM
    major = wanted or min((limits and limits.newest) or usual, usual)
    subdir, triplet = conda_subdir(runtime, platform), f"{platform}-conda-linux-gnu"

    def prepare(prefix: Path) -> None:
        gcc = Gcc("", "", "", str(prefix))
        _link_parts(runtime, gcc, triplet)
        restrict_to_manylinux(runtime, prefix, triplet, gcc.libraries)

    specs = [f"gxx_impl_{subdir} {major}.*", f"sysroot_{subdir} 2.{GLIBC_MINOR}.*"]
    prefix = conda_prefix(runtime, f"gcc-{major}-{platform}-r{_REVISION}", specs, prepare)
    fetched = _describe(runtime, f"{prefix}/bin/{triplet}-gcc", f"{prefix}/bin/{triplet}-g++")
    if not fetched:
        raise WheelkilnError(
            f"conda-forge's gcc {major} doesn't run here. Install g++-{major}, and give the wheel "
            'compiler = "installed".'
        )
    return fetched._replace(prefix=str(prefix))


def _link_parts(runtime: Runtime, gcc: Gcc, triplet: str) -> None:
    """Fill a fetched compiler's folders `programs` and `libraries`."""
    prefix = gcc.programs.parent
    gcc.programs.mkdir()
    for program in prefix.glob(f"bin/{triplet}-*"):
        (gcc.programs / program.name.removeprefix(f"{triplet}-")).symlink_to(program)

    gcc.libraries.mkdir()
    for soname in _LIBRARIES:
        # Each version keeps them elsewhere. For one that it lacks, gcc repeats the name.
        answer = runtime.ask([gcc.programs / "gcc", f"-print-file-name={soname}"]) or soname
        if answer != soname:
            (gcc.libraries / soname).symlink_to(Path(answer).resolve())


def _require_within(limits: GccLimits | None, wanted: int) -> None:
    if problem := limits and limits.problem_with(str(wanted)):
        raise WheelkilnError(f"gcc = {wanted} can't be used: {problem}. Change or remove it.")


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _is_clang(compiler: Gcc) -> bool:
    return "clang" in Path(compiler.cxx).name


def _describe(runtime: Runtime, cc: str | None, cxx: str) -> Gcc | None:
    found = _locate(runtime, cxx)
    version = found and runtime.ask([found, "-dumpfullversion", "-dumpversion"])
    if not found or not version or not version[0].isdigit():
        return None
    sibling = re.sub(r"clang\+\+(?=[^/]*$)", "clang", found)
    sibling = re.sub(r"(g?)c?\+\+(?=[^/]*$)", r"\1cc", sibling)
    return Gcc(_locate(runtime, cc or sibling) or found, found, version.split()[0])


def _locate(runtime: Runtime, command: str) -> str | None:
    if found := runtime.which(command):
        return found
    # `ccache g++`: the launcher does the caching.
    words = [word for word in shlex.split(command) if not word.endswith("ccache")]
    return runtime.which(words[0]) if len(words) == 1 and words[0] != command else None
