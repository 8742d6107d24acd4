"""Refuses scripts that are saved in a form which a shell misreads.

To a shell, a carriage return or a byte-order mark is part of a word. `set -e` then fails, the
script goes on, and it passes whatever its commands do. A corrected copy can't stand in for the
script: `$0` and `BASH_SOURCE` would point to the copy.
"""

import codecs
import os
import re
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.system.files import decode_text

_COMMENT = re.compile(r"(?<!\S)#.*")
# What stands for the script's own folder in `"$(dirname "$0")/common.sh"` or `$HERE/common.sh`.
_COMPUTED_FOLDER = re.compile(r"""\$(?:\w+|\{[^\s}]*\}|\([^\n()]*\))["']?/""")
_WORD = re.compile(r"[^\s;&|<>()\"'`=]+")
_SOURCED = re.compile(
    rf"""(?:^|[;&|(]|\bthen )[ \t]*(?:source|\.|bash|sh)[ \t]+["']?({_WORD.pattern})""", re.M
)
# A larger file is an installer with a binary payload.
_LARGEST_HELPER = 1 << 20
_FAULTS = {
    b"\r": (
        "Windows line endings (a carriage return)",
        "Save it with LF line endings. `*.sh text eol=lf` in .gitattributes keeps them so",
    ),
    codecs.BOM_UTF8: ("a byte-order mark (BOM)", "Save it as UTF-8 without a BOM"),
}


def check_script_files(root: Path, script: Path, *, is_shell: bool, is_python: bool) -> None:
    """Raise if the script would be misread, or a shell script that it sources or runs."""
    data = script.read_bytes()
    _check_form(os.path.relpath(script, root), data, is_python=is_python)
    if is_shell:
        check_called_scripts(root, decode_text(data), script.parent)


def check_called_scripts(root: Path, command: str, folder: Path) -> None:
    """Raise if a shell command, run in `folder`, leads to a script that would be misread."""
    waiting = sorted(_find_helpers(command, (folder, root)))
    seen = set(waiting)
    while waiting:
        file = waiting.pop()
        data = file.read_bytes()
        _check_form(os.path.relpath(file, root.resolve()), data, is_python=False)
        # A path is written from the working folder, the file's own, or the project's root.
        helpers = _find_helpers(decode_text(data), (folder, file.parent, root))
        waiting += sorted(helpers - seen)
        seen |= helpers


def _find_helpers(text: str, folders: Sequence[Path]) -> set[Path]:
    """Return the shell scripts that this text names by a path from one of the folders."""
    code = _COMPUTED_FOLDER.sub("", _COMMENT.sub("", text))
    names = [word for word in _WORD.findall(code) if word.endswith((".sh", ".bash"))]
    helpers = set()
    for name in {*names, *_SOURCED.findall(code)}:
        path = next(filter(os.path.isfile, (folder / name for folder in folders)), None)
        if path and path.stat().st_size <= _LARGEST_HELPER:
            helpers.add(path.resolve())
    return helpers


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
