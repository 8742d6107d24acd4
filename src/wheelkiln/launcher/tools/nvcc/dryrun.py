"""Reads the steps that nvcc would run for a file from the output of `nvcc --dryrun`."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field

from ...context import CompileContext, Uncacheable
from ...steps import query_compiler

_ASSIGNMENT = re.compile(r"(\w+)=(.*)")
OBJECT = "unit.o"
UNUSUAL_STEPS = "nvcc plans other steps for it than the usual ones"


@dataclass
class NvccSteps:
    """The commands that nvcc would run for one file, grouped by program.

    The preprocessor `passes` run in the build's folder, and all others in the scratch folder.
    """

    env: dict[str, str]
    passes: dict[str, list[str]] = field(default_factory=dict)
    """Maps the name of each preprocessed file to the command that writes it, without `-o`."""
    cudafe: list[list[str]] = field(default_factory=list)
    cicc: list[list[str]] = field(default_factory=list)
    ptxas: list[list[str]] = field(default_factory=list)
    fatbinary: list[list[str]] = field(default_factory=list)
    host: list[list[str]] = field(default_factory=list)

    @property
    def after_preprocessing(self) -> list[list[str]]:
        """Every command but the preprocessor passes, with the host compile last."""
        return [*self.cudafe, *self.cicc, *self.ptxas, *self.fatbinary, *self.host]


def option_value(argv: list[str], option: str) -> str:
    """Return the word after `option` in `argv`, or raise Uncacheable if there is none."""
    if option not in argv[:-1]:
        raise Uncacheable(UNUSUAL_STEPS)
    return argv[argv.index(option) + 1]


def read_steps(context: CompileContext) -> NvccSteps:
    """Return the steps for the command, or raise Uncacheable unless they are nvcc's usual ones."""
    command = context.command
    keep = ["--dryrun", "--keep", "--keep-dir", context.scratch]
    target = ["-o", os.path.join(context.scratch, OBJECT)]
    flags = command.flags(without=("-t",))
    answer = query_compiler([command.program, *flags, command.inputs[0], *target, *keep])
    if answer.returncode:
        raise Uncacheable(UNUSUAL_STEPS)
    steps = NvccSteps({**os.environ, "TMPDIR": context.scratch})
    for line in os.fsdecode(answer.stderr).splitlines():
        if not line.startswith("#$ "):
            continue
        assignment = _ASSIGNMENT.fullmatch(line[3:])
        if assignment:
            steps.env[assignment[1]] = assignment[2].strip()
        elif not line.startswith("#$ rm "):
            _add_step(steps, _parse_step(line[3:], steps.env), context)
    steps.env["PWD"] = context.scratch
    if not steps.cicc or {len(steps.cudafe), len(steps.fatbinary), len(steps.host)} != {1}:
        raise Uncacheable(UNUSUAL_STEPS)
    # With `code=lto_80` beside `code=sm_80`, one cicc writes a second result, which no entry holds.
    if any("-olto" in cicc for cicc in steps.cicc):
        raise Uncacheable(UNUSUAL_STEPS)
    return steps


def _parse_step(line: str, env: dict[str, str]) -> list[str]:
    """Split a shell line into arguments, with the program's absolute path first.

    Raise Uncacheable if the line needs any shell expansion but `$CICC_PATH`.
    """
    variable = "$CICC_PATH"
    if re.search(r"[$`]", line.replace(variable, "", 1)):
        raise Uncacheable(UNUSUAL_STEPS)
    try:
        argv = shlex.split(line)
    except ValueError:
        raise Uncacheable(UNUSUAL_STEPS) from None
    name = argv[0].replace(variable, env.get("CICC_PATH", ""))
    program = shutil.which(name, path=env.get("PATH"))
    if not program:
        raise Uncacheable(UNUSUAL_STEPS)
    return [program if os.path.isabs(program) else os.path.abspath(program), *argv[1:]]


def _add_step(steps: NvccSteps, argv: list[str], context: CompileContext) -> None:
    """Add a command to its group in `steps`, removing real paths from those after preprocessing."""
    if "-E" in argv:
        output = argv.index("-o")
        steps.passes[os.path.basename(argv[output + 1])] = argv[:output] + argv[output + 2 :]
        return
    argv = [word.replace(context.scratch + "/", "") for word in argv]
    for index, word in enumerate(argv):
        if argv[index - 1] in ("--orig_src_file_name", "--orig_src_path_name"):
            argv[index] = context.source
        elif word.startswith("--ident="):
            argv[index] = "--ident=" + context.source
    # `NvccUnit` writes the module id file itself; see `NvccUnit._module_id`.
    argv = [word for word in argv if word != "--gen_module_id_file"]
    known = {
        "cudafe++": steps.cudafe,
        "cicc": steps.cicc,
        "ptxas": steps.ptxas,
        "fatbinary": steps.fatbinary,
    }
    tool = os.path.basename(argv[0])
    if tool in known:
        known[tool].append(argv)
    elif "-c" in argv and option_value(argv, "-o") == OBJECT:
        steps.host.append(argv)
    else:
        raise Uncacheable(UNUSUAL_STEPS)
