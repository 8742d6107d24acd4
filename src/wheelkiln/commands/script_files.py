"""Refuses scripts that are saved in a form which a shell misreads.

To a shell, a carriage return or a byte-order mark is part of a word. `set -e` then fails, the
script goes on, and it passes whatever its commands do. A corrected copy can't stand in for the
script: `$0` and `BASH_SOURCE` would point to the copy.
"""

import codecs
import os
import re
from collections.abc import Callable
from pathlib import Path

from wheelkiln.errors import WheelkilnError

_COMMENT = re.compile(r"(?<!\S)#.*")
# What stands for the script's own folder in `"$(dirname "$0")/common.sh"` or `$HERE/common.sh`.
_COMPUTED_FOLDER = re.compile(r"""\$(?:\w+|\{[^\s}]*\}|\([^\n()]*\))["']?/""")
_WORD = re.compile(r"[^\s;&|<>()\"'`=]+")
_COMMAND_START = r"(?:^|[;&|(]|\b(?:then|do|else) )[ \t]*(?:\w+=\S*[ \t]+)*"
_OPERAND = rf"""[ \t]+(?:-\S+[ \t]+)*["']?({_WORD.pattern})"""
_SOURCED = re.compile(rf"{_COMMAND_START}(?:source|\.|(?:\S*/)?(?:ba)?sh){_OPERAND}", re.M)
_ENTERED = re.compile(rf"{_COMMAND_START}(?:cd|pushd){_OPERAND}", re.M)
# A larger file is an installer with a binary payload.
_LARGEST_HELPER = 1 << 20
_FAULTS = {
    b"\r": (
        "Windows line endings (a carriage return)",
        "Save it with LF line endings. `*.sh text eol=lf` in .gitattributes keeps them so",
    ),
    codecs.BOM_UTF8: ("a byte-order mark (BOM)", "Save it as UTF-8 without a BOM"),
}


ReadFile = Callable[[Path], bytes | None]
"""Returns a file's content, or None if there is no such file."""


def read_from_disk(path: Path) -> bytes | None:
    """Return the content of a file on this machine, unless it is too large for a script."""
    is_script = os.path.isfile(path) and path.stat().st_size <= _LARGEST_HELPER
    return path.read_bytes() if is_script else None


def check_script_files(root: Path, script: Path, *, is_shell: bool, is_python: bool) -> None:
    """Raise if the script would be misread, or a shell script that it sources or runs."""
    data = script.read_bytes()
    _check_form(os.path.relpath(script, root), data, is_python=is_python)
    if is_shell:
        _check_called_scripts(os.fsdecode(data), [script.parent, root], root, read_from_disk)


def check_command(command: str, folder: Path, read: ReadFile) -> None:
    """Raise if a command that runs in `folder` would be misread, or a script that it calls."""
    _check_form("the command", command.encode(), is_python=False)
    _check_called_scripts(command, [folder], folder, read)


def _check_called_scripts(code: str, folders: list[Path], root: Path, read: ReadFile) -> None:
    """Follow shell code to the scripts that it names. Messages name them from `root`."""
    seen: set[Path] = set()
    waiting = [(code, folders)]
    while waiting:
        text, starts = waiting.pop()
        text = _COMPUTED_FOLDER.sub("", _COMMENT.sub("", text))
        for name in dict.fromkeys(_ENTERED.findall(text)):
            starts = [*starts, folders[0] / name, starts[-1] / name]

        names = [word for word in _WORD.findall(text) if word.endswith((".sh", ".bash"))]
        for name in dict.fromkeys([*names, *_SOURCED.findall(text)]):
            for file in dict.fromkeys(Path(os.path.realpath(start / name)) for start in starts):
                if file not in seen and (data := read(file)) is not None:
                    seen.add(file)
                    _check_form(os.path.relpath(file, root.resolve()), data, is_python=False)
                    # A path is written from the working folder, or from the script's own.
                    waiting.append((os.fsdecode(data), [*starts, file.parent]))


def _check_form(name: str, data: bytes, *, is_python: bool) -> None:
    if b"\0" in data:
        raise WheelkilnError(
            f"{name} is saved as UTF-16, or holds NUL bytes, so it can't be run. Save it as UTF-8."
        )
    # Python reads CRLF and a BOM correctly.
    for mark, (fault, fix) in _FAULTS.items():
        if mark in data and not is_python:
            line = data.count(b"\n", 0, data.index(mark)) + 1
            raise WheelkilnError(
                f"{name}, line {line}: it has {fault}. A shell takes that for part of a command, "
                f"so failures could go unnoticed. {fix}."
            )
