"""The launcher's entry point: `SETTINGS TOOL ARGUMENT...`."""

from __future__ import annotations

import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace

from .arguments import Command, read_command
from .cached import compile_cached
from .context import Context, Uncacheable
from .depfiles import write_depfile
from .events import emit, linked_folder
from .paths import SOURCE, is_below
from .settings import Settings
from .steps import CompileFailed, LauncherError, StepRunner, ask
from .store import digest, make_key
from .tools.gcc import GccUnit
from .tools.nvcc.unit import NvccUnit

_NINJA_COMPILE = re.compile(rb"^build .*: (?:(?:cuda_)?compile|\w+_COMPILER\w*) .*", re.MULTILINE)
_DEMANDS_STANDARD = re.compile(rb"#error\W+C\+\+(\d\d) or later")
_STANDARD = re.compile(r"^((?:--?std=)?(?:c|gnu)\+\+)([12]\d)$")


def main(arguments: list[str]) -> int:
    settings_file, tool, *words = arguments
    settings = Settings.load(settings_file)
    # A compiler that is itself a wrapper must not find us again.
    search = os.environ.get("PATH", os.defpath).split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(folder for folder in search if folder != settings.shims)
    command = read_command(tool, words, settings)
    if command.is_query:
        os.execv(command.program, [command.program, *command.words()])
    try:
        with tempfile.TemporaryDirectory(prefix="cc-", dir=settings.job) as scratch:
            return _launch(Context(settings, command, scratch))
    except (LauncherError, OSError) as error:
        emit(settings.job, "error", message=str(error))
        print(f"wheelkiln: error: {error}", file=sys.stderr)
        return 1


def _launch(context: Context) -> int:
    command = context.command
    if command.compiles:
        _announce_ninja_files(context.settings.job)
    try:
        if _is_left_to_another_shard(context):
            _write_empty_object(context)
            return 0
        if command.is_cacheable:
            with suppress(Uncacheable):
                unit = NvccUnit(context) if command.tool == "nvcc" else GccUnit(context)
                compile_cached(context, unit)
                return 0
        _run_as_given(context)
    except CompileFailed as failure:
        if raised := _with_newer_standard(context, failure.output):
            return _launch(raised)
        sys.stderr.buffer.write(context.paths.real_text(failure.output))
        return failure.status
    return 0


def _with_newer_standard(context: Context, output: bytes) -> Context | None:
    """Many a setup.py names a C++ standard that newer torch headers refuse, in these words."""
    demand, command = _DEMANDS_STANDARD.search(output), context.command
    needed = demand[1].decode() if demand else ""
    words = command.words()
    raised = [_STANDARD.sub(lambda m: m[1] + max(m[2], needed), word) for word in words]
    if raised == words:
        return None
    message = f"the build names an older C++ standard than its headers need; C++{needed} is used"
    emit(context.settings.job, "warning", message=message)
    # Its flags were added and replaced the first time.
    settings = replace(context.settings, extra_flags={}, replaced_flags={})
    return Context(context.settings, read_command(command.tool, raised, settings), context.scratch)


def _is_left_to_another_shard(context: Context) -> bool:
    """A build's probes of the compiler need real answers."""
    share = context.settings.share
    is_own = is_below(context.source, SOURCE) and "CMakeFiles/" not in context.source
    return (
        share is not None and context.command.is_cacheable and is_own and context.name not in share
    )


def _write_empty_object(context: Context) -> None:
    """It bypasses the cache, and lets the build go on to the files that follow."""
    command, compiler = context.command, context.settings.compilers["cc"]
    done = ask([compiler, "-c", "-x", "c", os.devnull, "-o", command.output])
    if done.returncode:
        raise CompileFailed(done.returncode, done.stderr)
    write_depfile(command, command.inputs)
    emit(context.settings.job, "left out", file=context.name)


def _run_as_given(context: Context) -> None:
    command = context.command
    step = "link" if not command.compiles else "nvcc" if command.tool == "nvcc" else "c++"
    argv = [command.program, *command.words(), *_seed_flags(context)]
    name = context.name if command.compiles else os.path.basename(command.output).partition(".")[0]
    sys.stderr.buffer.write(
        StepRunner(context.settings, context.store, name).run(step, argv).output
    )
    if command.compiles:
        context.count(step, hit=False)
    else:
        _keep_linked(command, context.settings.job)


def _seed_flags(context: Context) -> list[str]:
    command = context.command
    if command.tool != "nvcc" or not command.compiles:
        return []
    seeded = command.values("-frandom-seed", "--frandom-seed")
    if seeded or b"--frandom-seed" not in ask([command.program, "--help"]).stdout:
        return []
    return ["--frandom-seed=0x" + make_key(context.source, command.values("-D"))[:8]]


def _keep_linked(command: Command, job: str) -> None:
    """The checks accept only binaries that were linked here, and so no downloaded ones."""
    if os.path.isfile(command.output):
        os.makedirs(linked_folder(job), exist_ok=True)
        shutil.copyfile(command.output, os.path.join(linked_folder(job), os.urandom(8).hex()))


def _announce_ninja_files(job: str) -> None:
    with suppress(OSError), open("build.ninja", "rb") as file:
        compiles = _NINJA_COMPILE.findall(file.read())
        emit(job, "planned", build=digest(b"".join(compiles)), files=len(compiles))
