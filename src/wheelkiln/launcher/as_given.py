"""Runs a link, or a compile that can't be cached, as one step."""

from __future__ import annotations

import os
import re
import shutil
import sys

from .arguments import Command
from .cached import report_files_read
from .context import CompileContext
from .depfiles import read_dependencies
from .events import linked_folder
from .steps import StepRunner, query_compiler
from .store import make_key

_LINKED = re.compile(r"\.(?:o|obj|a|so(?:\.\d+)*|cubin|fatbin|ptx)$")


def run_as_given(context: CompileContext, reason: str) -> None:
    """Run the whole command without the cache. For a compile, the job is told the reason."""
    command = context.command
    if not command.compiles:
        step = "link"
    elif command.tool == "nvcc":
        step = "nvcc"
    else:
        step = "c++"
    argv = [command.program, *command.words(), *_seed_flags(context)]
    name = context.name if command.compiles else os.path.basename(command.output).partition(".")[0]
    runner = StepRunner(context.settings, context.store, name, context.is_check)
    sys.stderr.buffer.write(runner.run(step, argv, shares_stdout=True).output)
    if not context.settings.verbatim:
        _report_dependencies(context)
    if command.compiles:
        context.report_result(step, hit=False, reason=reason)
    else:
        _save_linked_binary(command, context.settings.job)


def _can_ask_for_headers(command: Command) -> bool:
    """Return whether `-M` is sure to print its answer, and to overwrite none of the outputs."""
    # A response file or a preprocessor option may name an output of its own.
    forwarded = " ".join(command.values("-Xcompiler")).replace(",", " ").split()
    return not command.has_unread_flags and not any(
        word.startswith(("@", "-M", "-Wp,-M", "-Xpreprocessor"))
        for word in [*command.flags(), *command.inputs, *forwarded]
    )


def _report_dependencies(context: CompileContext) -> None:
    """Report a command's inputs, and the headers that the compiler says each source includes."""
    command = context.command
    files = list(command.inputs)
    depfile = os.path.join(context.scratch, "read.d")
    flags = command.flags(("-c", "-dc", "-dw", "-shared"))
    sources = [file for file in command.inputs if not _LINKED.search(file)]
    for source in sources if _can_ask_for_headers(command) else []:
        query = query_compiler([command.program, *flags, "-M", source])
        if not query.returncode:
            context.write_scratch("read.d", query.stdout)
            files += read_dependencies(depfile)
    report_files_read(
        context, [context.paths.fixed(file) for file in files if os.path.isfile(file)]
    )


def _seed_flags(context: CompileContext) -> list[str]:
    """Return the `--frandom-seed` flag that makes an uncached nvcc compile reproducible.

    The list is empty for other commands, if a seed is already set, or if nvcc lacks the flag.
    """
    command = context.command
    if command.tool != "nvcc" or not command.compiles or context.settings.verbatim:
        return []
    seeded = command.values("-frandom-seed")
    if seeded or b"--frandom-seed" not in query_compiler([command.program, "--help"]).stdout:
        return []
    return ["--frandom-seed=0x" + make_key(context.source, command.values("-D"))[:8]]


def _save_linked_binary(command: Command, job: str) -> None:
    """Copy the linker's output to the job's folder of linked binaries.

    The wheel checks accept only binaries that were linked here, which excludes downloaded ones.
    """
    if os.path.isfile(command.output):
        os.makedirs(linked_folder(job), exist_ok=True)
        shutil.copyfile(command.output, os.path.join(linked_folder(job), os.urandom(8).hex()))
