"""Reads and writes Make-style dependency files, which compilers produce for ninja."""

from __future__ import annotations

import os
import re

from .arguments import Command

_WORD = re.compile(r"(?:[^\s\\]+|\\[ #]?)+")


def read_dependencies(path: str) -> list[str]:
    """Return the prerequisites in a dependency file whose first rule has one target."""
    with open(path, "rb") as file:
        rule = os.fsdecode(file.read()).replace("\\\n", " ").partition("\n")[0]
    words = _WORD.findall(rule)
    return [word.replace("\\ ", " ").replace("\\#", "#").replace("$$", "$") for word in words[1:]]


def write_depfile(command: Command, files: list[str]) -> None:
    """Write the dependency file that the command asks for, if any, listing `files`."""
    if not command.values("-MD", "-MMD"):
        return

    path = (command.values("-MF") or [os.path.splitext(command.output)[0] + ".d"])[-1]
    targets = command.values("-MT") + [_escape(target) for target in command.values("-MQ")]
    escaped = [_escape(file) for file in files]
    text = " ".join(targets or [_escape(command.output)]) + ": " + " \\\n ".join(escaped) + "\n"
    if command.values("-MP"):
        text += "".join(f"{file}:\n" for file in escaped)
    with open(path, "wb") as stream:
        stream.write(os.fsencode(text))


def _escape(path: str) -> str:
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")
