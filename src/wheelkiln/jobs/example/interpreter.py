"""Reads a script's `#!` line, to run the script as that line asks."""

import os
import re
import shlex
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
_PYTHON = re.compile(r"python[\d.]*t?")
# `env -S` only splits its argument into words, unless that holds escapes or variables.
_PLAIN_SPLIT = re.compile(r"^(?:-S|--split-string=?)(?=[^$\\]*$)")


class ScriptInterpreter(NamedTuple):
    """The program that runs a script, and the arguments that go before the script's name."""

    program: str
    arguments: tuple[str, ...] = ()

    @property
    def is_shell(self) -> bool:
        """Whether the script is in the language of sh."""
        return self._names(_SHELL)

    @property
    def is_python(self) -> bool:
        """Whether the script is in Python."""
        return self._names(_PYTHON)

    def command(self, runtime: Runtime, script: str) -> list[str]:
        """Return the command that runs the script. It needs no executable bit.

        A path that this runtime lacks, such as /usr/local/bin/bash, is looked up on PATH.
        """
        is_missing = "/" in self.program and not runtime.which(self.program)
        program = os.path.basename(self.program) if is_missing else self.program
        return [program, *self.arguments, script]

    def _names(self, pattern: re.Pattern[str]) -> bool:
        words = " ".join([self.program, *self.arguments]).split()
        return any(pattern.fullmatch(os.path.basename(word)) for word in words)


def read_interpreter(script: str, name: str) -> ScriptInterpreter:
    """Return what the script's `#!` line names, or bash if it has none.

    Each word is an argument of its own, as on macOS. Linux would pass `-e -x` as one, which no
    shell accepts. Blank lines above the line are ignored, since its `-e` must not be lost.
    """
    line = re.match(r"\s*#![ \t]*(\S+)[ \t]*([^\r\n]*)", script)
    if not line:
        return ScriptInterpreter("bash")
    program, rest = line.groups()
    if os.path.basename(program) == "env":
        rest = _PLAIN_SPLIT.sub("", rest)
        if re.match(r"-[iv]*S|--split-string", rest):
            return ScriptInterpreter(program, (rest,))
    try:
        return ScriptInterpreter(program, tuple(shlex.split(re.sub(r"(?:^|\s)#.*", "", rest))))
    except ValueError as error:
        raise WheelkilnError(f"{name}: its #! line can't be read ({error}). Correct it.") from None
