"""Finds the cause of a failed build in its log. Builds seldom print it last."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from wheelkiln.accelerators.cuda.library_supply import add_missed, advice_on_missed
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.launcher.api import CompileStats
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt, first_compiler_error, first_missing_program
from wheelkiln.system.log import redact
from wheelkiln.system.process import CommandFailed

from .known_causes import advice_for
from .toolchain import Toolchain

T = TypeVar("T")

_DOWNLOAD_ERROR = re.compile(r"urlopen error|urllib\.error\.\w+|requests\.exceptions\.\w+")
# As gcc, ld, CMake, Meson and pkg-config say it.
_MISSING_LIBRARY = re.compile(
    r"fatal error: \S+: No such file|cannot find -l|Could NOT find|configuration file provided by"
    r'|(?:Dependency|library) "?\S+ not found|not found in the pkg-config search path'
)
_COMMAND_LENGTH = 2000


def run_build(
    build: Callable[[], T],
    toolchain: Toolchain,
    source: Path,
    explain: Callable[[CommandFailed], WheelkilnError | None] = lambda _: None,
) -> T:
    """Run a build, and run it again for as long as it fails for want of a CUDA library.

    `explain` may give a better error for the last failure than its log does.
    """
    log, home = toolchain.runtime.log, toolchain.cuda_home
    while True:
        start = log.size()
        try:
            return build()
        except CommandFailed as failure:
            logged = log.read_from(start)
            if not (home and add_missed(home, logged)):
                raise explain(failure) or _explain(failure, logged, toolchain, source) from None
        log.write("the build missed a library of CUDA's, and runs again with it")


def _explain(
    failure: CommandFailed, logged: str, toolchain: Toolchain, source: Path
) -> WheelkilnError:
    """Return an error with the first problem in `logged`, its command, and the fix if known."""
    compiles = toolchain.read_compiles()
    if compiles.errors:
        first = compiles.errors[0]
        return DiskFull() if process.reports_full_disk(first) else WheelkilnError(first)

    lines = logged.splitlines()
    if error := first_compiler_error(lines):
        # The error may come from a harmless probe, so add the build's last line.
        last = excerpt(failure.output).rpartition("\n")[2]
        parts = [error, *_command_behind(error, compiles), last]
    else:
        parts = [str(failure)]
        if (missing := first_missing_program(lines)) and missing not in parts[0]:
            parts.insert(0, missing)
        if toolchain.cuda_home and toolchain.cuda_home.has_pretended:
            parts.append(
                "The build ran nvidia-smi, which told it of a pretended GPU. If that misled it, "
                'set env = { WHEELKILN_PRETEND_GPU = "0" }.'
            )

    advice = list(map(redact, advice_for(logged, building=True)))
    if toolchain.cuda_home:
        advice += advice_on_missed(toolchain.cuda_home, logged)
    if toolchain.is_portable and not advice and _MISSING_LIBRARY.search("\n".join(parts)):
        advice.append(
            "A build doesn't see this machine's libraries. If it needs one, name its package on "
            'conda-forge, as in system-libraries = ["gsl"], or set compiler = "installed".'
        )
    parts += advice
    if _DOWNLOAD_ERROR.search(logged):
        parts.append(f"The build tried to download something. {force_build_advice(source)}")
    return WheelkilnError("\n".join(parts).replace(f"{source}/", ""))


def force_build_advice(source: Path) -> str:
    """Return how to stop a setup.py from downloading a wheel, with its variable if it has one."""
    script = source / "setup.py"
    text = script.read_bytes() if script.is_file() else b""
    if found := re.search(rb"""["'](\w*FORCE_BUILD\w*)["'](?:.*== *["'](\w+)["'])?""", text):
        name, value = found[1].decode(), (found[2] or b"TRUE").decode()
        return f'To compile it, give the wheel env = {{ {name} = "{value}" }}.'
    return "If setup.py fetches a ready-made wheel, set its force-build variable in env."


def _command_behind(error: str, compiles: CompileStats) -> list[str]:
    """Return a line with the compiler command that printed the error, if the launcher ran it."""
    first_line = error.partition("\n")[0].strip()
    for command, output in reversed(compiles.failed_commands):
        if first_line in output:
            return [f"The command was: {redact(command)[:_COMMAND_LENGTH]}"]
    return []
