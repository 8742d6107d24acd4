"""Finds the cause of a failed build in its log. Builds seldom print it last."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt, first_compiler_error, first_missing_program
from wheelkiln.system.log import redact
from wheelkiln.system.process import CommandFailed

from .compilers import Compilers

T = TypeVar("T")

_DOWNLOAD_ERROR = re.compile(r"urlopen error|urllib\.error\.\w+|requests\.exceptions\.\w+")
_COMMAND_LENGTH = 2000


def run_build(
    build: Callable[[], T],
    compilers: Compilers,
    job_context: JobContext,
    explain: Callable[[CommandFailed, str], WheelkilnError],
) -> T:
    """Run a build, and run it again for as long as it fails for want of a CUDA library.

    `explain` is given the last failure, and what that attempt logged.
    """
    while True:
        start = job_context.log.size()
        try:
            return build()
        except CommandFailed as failure:
            logged = job_context.log.read_from(start)
            if not (compilers.libraries and compilers.libraries.add_missed(logged)):
                raise explain(failure, logged) from None
        job_context.log.write("the build missed a library of CUDA's, and runs again with it")


def explain_build(
    job_context: JobContext, compilers: Compilers, failure: CommandFailed, logged: str, source: Path
) -> WheelkilnError:
    """Return an error with the first problem in `logged`, its command, and the fix if known."""
    stats = job_context.compile_stats
    if stats:
        stats.update()
        if stats.errors:
            first = stats.errors[0]
            return DiskFull() if process.reports_full_disk(first) else WheelkilnError(first)
    lines = logged.splitlines()
    if error := first_compiler_error(lines):
        # The error may come from a harmless probe, so add the build's last line.
        last = excerpt(failure.output).rpartition("\n")[2]
        parts = [error, *_command_behind(error, job_context), last]
    else:
        parts = [str(failure)]
        if (missing := first_missing_program(lines)) and missing not in parts[0]:
            parts.insert(0, missing)
    if compilers.libraries:
        parts += compilers.libraries.advice(logged)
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


def _command_behind(error: str, job_context: JobContext) -> list[str]:
    """Return a line with the compiler command that printed the error, if the launcher ran it."""
    stats, first_line = job_context.compile_stats, error.partition("\n")[0].strip()
    for command, output in reversed(stats.failed_commands if stats else []):
        if first_line in output:
            return [f"The command was: {redact(command)[:_COMMAND_LENGTH]}"]
    return []
