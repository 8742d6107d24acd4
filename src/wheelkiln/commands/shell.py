"""The one way in which a configured command or a shell script is run: it stops at a failure."""

import re
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

from .script_files import ReadFile, check_command, read_from_disk

STRICT_OPTIONS = ("-e", "-o", "pipefail")
_PIPE = re.compile(r"(?<![|>])\|(?!\|)")
# bash, unlike sh, drops -e inside `$(…)` unless it has this option, which is new in 4.4:
# https://www.gnu.org/software/bash/manual/html_node/The-Shopt-Builtin.html
_KEEP_ERREXIT = "shopt -s inherit_errexit 2>/dev/null || true; "


def shell_command(
    runtime: Runtime, command: str, folder: Path, read: ReadFile = read_from_disk
) -> list[str]:
    """Return the arguments that run a command in `folder`. Refuse scripts that it would misread."""
    check_command(command, folder, read)
    shell = strict_shell(runtime, command)
    return [*shell, "-c", _KEEP_ERREXIT + command if shell[0] == "bash" else command]


def strict_shell(runtime: Runtime, code: str) -> Sequence[str]:
    """Return a shell with the options that stop `code` at its first failure, in a pipe too."""
    if runtime.which("bash"):
        return ["bash", *STRICT_OPTIONS]
    if runtime.ask(["sh", *STRICT_OPTIONS, "-c", ":"]) is not None:
        return ["sh", *STRICT_OPTIONS]
    if _PIPE.search(code):
        raise WheelkilnError(
            "the command has a pipe, and there is no bash where it runs. The sh there would "
            "overlook a failure inside the pipe. Install bash, or do without the pipe."
        )
    return ["sh", "-e"]
