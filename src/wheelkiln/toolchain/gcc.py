"""Finds a cell's host compiler: the one that CXX names, the installed one, or conda-forge's."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

from .conda import conda_prefix, conda_subdir

_FETCHED = 13


class Gcc(NamedTuple):
    """A C and a C++ compiler that belong together."""

    cc: str
    cxx: str
    version: str
    prefix: str | None = None
    """The compiler's conda prefix, if it was fetched."""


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
    """Return a compiler within `limits`, and fetch one if the runtime has none.

    `wanted` is the major version that the `gcc` key asks for. With neither, the cell may need no
    compiler at all, so none is fetched.
    """
    named = env.get("CXX")
    installed = _describe(runtime, env.get("CC"), named or "g++")
    if named and not installed:
        raise WheelkilnError(f"CXX is {named!r}, which is no compiler that runs here. Unset it.")
    if wanted:
        if problem := limits and limits.problem_with(str(wanted)):
            raise WheelkilnError(f"gcc = {wanted} can't be used: {problem}. Change or remove it.")
        # The key outranks CXX, which images and shells set for their own reasons.
        for candidate in (installed, _describe(runtime, None, f"g++-{wanted}")):
            if candidate and not _is_clang(candidate) and _major(candidate.version) == wanted:
                return candidate
        return _fetch(runtime, wanted)
    if limits is None:
        return installed
    if installed:
        problem = None if _is_clang(installed) else limits.problem_with(installed.version)
        if problem is None:
            return installed
        if named:
            raise WheelkilnError(
                f"CXX is {named}, which is gcc {installed.version}, but {problem}. "
                "Unset CXX, and a gcc that fits is found or fetched."
            )
        runtime.log.write(f"gcc {installed.version} is not used: {problem}")
    return _fetch(runtime, min(limits.newest or _FETCHED, _FETCHED))


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _is_clang(compiler: Gcc) -> bool:
    return "clang" in Path(compiler.cxx).name


def _fetch(runtime: Runtime, major: int) -> Gcc:
    subdir = conda_subdir(runtime)
    specs = [f"gxx_impl_{subdir} {major}.*", f"sysroot_{subdir} 2.28.*"]
    prefix = conda_prefix(runtime, f"gcc-{major}", specs, _remove_own_rpath)
    tools = f"{prefix}/bin/{runtime.platform}-conda-linux-gnu-"
    fetched = _describe(runtime, tools + "gcc", tools + "g++")
    if not fetched:
        raise WheelkilnError(f"conda-forge's gcc {major} doesn't run here. Install g++-{major}.")
    return fetched._replace(prefix=str(prefix))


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


def _remove_own_rpath(prefix: Path) -> None:
    """Stop conda-forge's gcc from writing its own location into the RPATH of what it links."""
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        text = specs.read_text(encoding="utf-8")
        specs.unlink()
        specs.write_text(text.replace(f"-rpath {prefix}/lib", ""), encoding="utf-8")
