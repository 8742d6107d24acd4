"""The launcher's entry point. Its arguments are `SETTINGS_FILE TOOL ARGUMENT...`."""

from __future__ import annotations

import os
import re
import shlex
import signal
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from .archs import GpuRecord, targets_in
from .arguments import Command, read_command
from .as_given import run_as_given
from .cacheable import reason_not_to_cache
from .cached import TranslationUnit, compile_cached
from .context import CompileContext, Uncacheable
from .depfiles import write_depfile
from .events import emit
from .light_headers.unit import LightUnit
from .options import ARCH
from .preprocess import REQUIRED_STANDARD_ERROR
from .settings import NESTED_VARIABLE, Settings
from .steps import CompileFailed, LauncherError, query_compiler
from .store import digest
from .tools.gcc import GccUnit
from .tools.nvcc.unit import NvccUnit

_NINJA_COMPILE = re.compile(rb"^build .*: (?:(?:cuda_)?compile|\w+_COMPILER\w*) .*", re.MULTILINE)
_REPORTED_BYTES = 1 << 20
_STANDARD_FLAG = re.compile(r"^((?:--?std=)?(?:c|gnu)\+\+)([12]\d)$")


def main(arguments: list[str]) -> int:
    """Run one compiler command, through the cache if possible, and return its exit status.

    A query such as `--version` does not return: the real compiler replaces this process.
    """
    settings_file, tool, *words = arguments
    settings = Settings.load(settings_file)
    # The real compiler may itself be a wrapper that searches PATH. Remove the shims from PATH, so
    # that it can't start the launcher again.
    search = os.environ.get("PATH", os.defpath).split(os.pathsep)
    os.environ["PATH"] = os.pathsep.join(folder for folder in search if folder != settings.shims)
    if os.environ.get(NESTED_VARIABLE):
        # nvcc has started this compiler, and already holds a lease for it.
        _become(settings.compilers[tool], words)
    os.environ[NESTED_VARIABLE] = "1"
    command = read_command(tool, words, settings)
    if command.is_query or (settings.verbatim and not _compiles_files(command)):
        _become(command.program, command.words())
    try:
        with tempfile.TemporaryDirectory(prefix="cc-", dir=settings.job) as scratch:
            return _run_command(CompileContext(settings, command, scratch))
    except (LauncherError, OSError) as error:
        emit(settings.job, "error", message=str(error))
        print(f"wheelkiln: error: {error}", file=sys.stderr)
        return 1


def _become(program: str, words: list[str]) -> NoReturn:
    """Replace this process with a compiler."""
    # Python ignores this signal, and the compiler would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *words])


def _compiles_files(command: Command) -> bool:
    """Return whether a command compiles ordinary files. A pipe can be read only once."""
    return command.compiles and all(
        os.path.isfile(file) and not file.startswith(("/dev/", "/proc/")) for file in command.inputs
    )


def _run_command(context: CompileContext) -> int:
    """Compile or link, print the diagnostics, and return the exit status."""
    command = context.command
    if command.compiles:
        _report_planned_compiles(context.settings.job)
    _check_native_code(context)
    gpu_record = GpuRecord()
    gpu_record.note_macros(command.values("-D"))
    if command.compiles and context.is_project_file:
        gpu_record.note_targets(command.named_archs)
    try:
        if not command.compiles:
            run_as_given(context, "")
        elif _belongs_to_another_shard(context):
            _write_empty_object(context)
        else:
            _compile(context)
    except CompileFailed as failure:
        if retry := _with_newer_standard(context, failure.output):
            return _run_command(retry)
        output = context.paths.restore_real_paths(failure.output) + _note_on_archs(context)
        sys.stderr.buffer.write(output)
        # By the name that it has in the build, and in a shell there.
        name = {"cc": "gcc", "c++": "g++"}.get(command.tool, command.tool)
        shown = shlex.join([name, *command.words()])
        text = output[:_REPORTED_BYTES].decode(errors="replace")
        emit(context.settings.job, "failed", command=shown, output=text)
        return failure.status
    return 0


def _note_on_archs(context: CompileContext) -> bytes:
    """Return a line for a failed compile, if it was for an older GPU than the build names."""
    command = context.command
    own, used = command.named_archs, targets_in(command.values(*ARCH))
    if not (command.compiles and own and used and used[0].number < own[0].number):
        return b""
    return f"wheelkiln: note: compiled for {used[0]}, where the build names {own[0]}\n".encode()


def _check_native_code(context: CompileContext) -> None:
    """Refuse a wheel's code that is tied to this CPU, or only warn if the project accepts that."""
    settings = context.settings
    is_shipped = settings.for_other_machines and context.is_project_file
    if is_shipped and context.command.is_tied_to_this_cpu:
        message = (
            "the build compiles with -march=native or -mcpu=native, so the wheel may crash on "
            'other CPUs. Remove the flag with replace-flags = { "-march=native" = "" }, or put '
            'the oldest CPU that you support in its place, such as "-march=haswell" for AVX2.'
        )
        if not settings.accepts_native_cpu:
            raise LauncherError(f'{message} Or add "native-cpu" to tool.wheelkiln.accept.')
        emit(settings.job, "warning", message=message)


def _compile(context: CompileContext) -> None:
    """Compile through the cache, or else as given."""
    reason = reason_not_to_cache(context.command)
    if reason is None:
        try:
            is_light = context.settings.light_headers
            compile_cached(context, LightUnit(context, _unit) if is_light else _unit(context))
            return
        except Uncacheable as refusal:
            reason = str(refusal)
    run_as_given(context, reason)


def _unit(context: CompileContext) -> TranslationUnit:
    return NvccUnit(context) if context.command.tool == "nvcc" else GccUnit(context)


def _with_newer_standard(context: CompileContext, output: bytes) -> CompileContext | None:
    """Return a context with a newer `-std` if the errors in `output` require one, else None.

    Many setup.py files name a C++ standard that newer torch headers reject with an `#error`.
    """
    required, command = REQUIRED_STANDARD_ERROR.search(output), context.command
    needed = required[1].decode() if required else ""
    words = command.words()
    new_words = [_STANDARD_FLAG.sub(lambda m: m[1] + max(m[2], needed), word) for word in words]
    if new_words == words:
        return None
    message = f"the build names an older C++ standard than its headers need; C++{needed} is used"
    emit(context.settings.job, "warning", message=message)
    # `words` already has the added and replaced flags, so don't apply them a second time.
    settings = replace(context.settings, extra_flags={}, replaced_flags={})
    return CompileContext(
        context.settings, read_command(command.tool, new_words, settings), context.scratch
    )


def _belongs_to_another_shard(context: CompileContext) -> bool:
    """Return whether this is a project file that another shard compiles.

    A build's compiler checks are always compiled, because the build needs their real results.
    """
    share = context.settings.share
    return (
        share is not None
        and reason_not_to_cache(context.command) is None
        and context.is_project_file
        and context.name not in share
    )


def _write_empty_object(context: CompileContext) -> None:
    """Write an empty object file, so that the build continues with the files that follow.

    The empty object is never stored in the cache.
    """
    command, compiler = context.command, context.settings.compilers["cc"]
    done = query_compiler([compiler, "-c", "-x", "c", os.devnull, "-o", command.output])
    if done.returncode:
        raise CompileFailed(done.returncode, done.stderr)
    write_depfile(command, command.inputs)
    emit(context.settings.job, "left out", file=context.name)


def _report_planned_compiles(job: str) -> None:
    """Tell the job how many compiles the current folder's build.ninja lists, if there is one."""
    with suppress(OSError), open("build.ninja", "rb") as file:
        compiles = _NINJA_COMPILE.findall(file.read())
        emit(job, "planned", build=digest(b"".join(compiles)), files=len(compiles))
