"""Reads a `test_ci.sh`: the program that its `#!` line names, and whether it tests anything."""

import os
import re
import shlex
from itertools import takewhile
from typing import NamedTuple

from wheelkiln.commands.shell import STRICT_OPTIONS, strict_shell
from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
_SHELL_CALL = re.compile(rf"(?<!\S)(?:[^\s=]*/)?(?P<name>{_SHELL.pattern})(?!\S)")
_PYTHON = re.compile(r"python[\d.]*t?")
# `env -S` only splits its argument into words, unless that holds escapes or variables.
_PLAIN_SPLIT = re.compile(r"^(?:-S|--split-string=?)(?=[^$\\]*$)")

_QUOTED_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\((?!dirname|pwd|realpath)|`")
_SEPARATOR = re.compile(r"[\n;|]|(?<![<>])&")
_TESTS_NOTHING = re.compile(
    r"(?:\w+=\S*(?: |$))*"
    r"(?:(?:echo|printf|set|export|unset|cd|pwd|sleep|true|:|exit(?: 0)?$"
    r"|(?:uv |python[\d.]* -m )?pip[\d.]*(?: -\S+)* (?:un)?install)(?: .*)?)?"
)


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

    def command(self, runtime: Runtime, script: str, code: str) -> list[str]:
        """Return the command that runs the script, whose text is `code`.

        The script needs no executable bit. A path that this runtime lacks, such as
        /usr/local/bin/bash, is looked up on PATH. A shell stops at the first failure.
        """
        is_missing = "/" in self.program and not runtime.which(self.program)
        words = [os.path.basename(self.program) if is_missing else self.program, *self.arguments]
        for index, word in enumerate(words if self.is_shell else []):
            # With `env -S`, one word may hold the whole command.
            if call := _SHELL_CALL.search(word):
                is_plain_sh = call["name"] in ("sh", "ash", "dash")
                shell = strict_shell(runtime, code) if is_plain_sh else [call[0], *STRICT_OPTIONS]
                if call[0] != word:
                    words[index] = word[: call.start()] + " ".join(shell) + word[call.end() :]
                    break
                # bash takes long options only before short ones. The script's own `+e` comes last.
                rest = words[index + 1 :]
                long = list(takewhile(lambda option: re.match(r"--\w", option), rest))
                words[index:] = [shell[0], *long, *shell[1:], *rest[len(long) :]]
                break
        return [*words, script]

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


def is_idle(script: str) -> bool:
    """Return whether every command of a shell script only prints, sets something or installs."""
    for command in _SEPARATOR.split(_QUOTED_OR_COMMENT.sub(_blank, script)):
        words = " ".join(command.split())
        if _SUBSTITUTION.search(words) or not _TESTS_NOTHING.fullmatch(words):
            return False
    return True


def _blank(match: re.Match[str]) -> str:
    """Return a placeholder for a comment or a quoted word. A substitution stays visible as "`"."""
    text = match[0]
    if text[0] == "#" or text == "\\\n":
        return " "
    return "`" if text[0] == '"' and _SUBSTITUTION.search(text) else "_"
