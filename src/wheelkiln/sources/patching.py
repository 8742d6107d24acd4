"""Applies a wheel's patches to a copy of its source: exactly and whole, or not at all."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.config.patches import Patch
from wheelkiln.errors import WheelkilnError
from wheelkiln.system.process import Finished

from .git_copy import git_in_copy

_NO_SUCH_PROGRAM = 127
# https://www.gnu.org/software/diffutils/manual/html_node/Detailed-Unified.html
_HUNK_START = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
# What diff prints in place of a change that it doesn't write out. `git apply` skips such lines.
_UNWRITTEN_CHANGE = re.compile(
    rb"Only in .*: |(?:Binary files|Files|Symbolic links) .* differ$|File .* while file "
)
_AFTER_A_HUNK = (b"diff ", b"--- ", b"@@ ", b"\\", b"Index: ", b"Common subdirectories: ")


def apply_patch(patch: Patch, folders: Sequence[Path]) -> None:
    """Apply a patch in the first of the folders that it fits. If it fits none, nothing changes."""
    hunk_lines = _hunk_lines(patch)
    failures = []
    for folder in folders:
        finished = _git_apply(_with_line_endings_of(folder, patch, hunk_lines), folder)
        if not finished.status:
            return
        failures.append(finished)

    if failures[0].status == _NO_SUCH_PROGRAM:
        raise WheelkilnError(f"git applies the patch {patch.name}, and is missing. Install git.")
    # Where the files exist, git's complaint is the one that helps.
    errors = min((failure.errors for failure in failures), key=lambda text: "No such file" in text)
    raise WheelkilnError(
        f"the patch {patch.name} doesn't apply. {_advice(patch, folders, errors)}\n{errors}"
    )


def _hunk_lines(patch: Patch) -> dict[int, str]:
    """Return the file that each line of a hunk is for, by the line's index.

    Raise for a line outside the hunks that stands for a change, since git would skip it.
    """
    files: dict[int, str] = {}
    file, old_left, new_left = "", 0, 0
    for index, line in enumerate(patch.content.split(b"\n")):
        if old_left > 0 or new_left > 0:
            if not line.startswith(b"\\"):
                old_left -= int(not line.startswith(b"+"))
                new_left -= int(not line.startswith(b"-"))
                files[index] = file
        elif hunk := _HUNK_START.match(line):
            old_left, new_left = int(hunk[1] or 1), int(hunk[2] or 1)
        elif line.startswith(b"--- "):
            file = os.fsdecode(line[4:].partition(b"\t")[0].partition(b"/")[2])
        elif _UNWRITTEN_CHANGE.match(line) or (index - 1 in files and _is_stray(line)):
            raise WheelkilnError(
                f"the patch {patch.name} can't be applied whole: line {index + 1} is in no hunk "
                f"({line.decode(errors='replace')[:100]!r}). Write it again with "
                "`git diff --binary` or `diff -ruN a b`."
            )
    return files


def _is_stray(line: bytes) -> bool:
    """Return whether a line that follows a hunk has no place there. `-- ` starts a signature."""
    return line.strip() not in (b"", b"--") and not line.startswith(_AFTER_A_HUNK)


def _with_line_endings_of(folder: Path, patch: Patch, hunk_lines: dict[int, str]) -> bytes:
    """Return the patch with CRLF in the hunks of each file whose lines all end so."""
    with_crlf = {name for name in set(hunk_lines.values()) if _has_only_crlf(folder / name)}
    lines = patch.content.split(b"\n")
    for index, name in hunk_lines.items():
        has_newline = index + 1 < len(lines) and not lines[index + 1].startswith(b"\\")
        if name in with_crlf and has_newline:
            lines[index] = (lines[index].removesuffix(b"\r") or b" ") + b"\r"
    return b"\n".join(lines)


def _has_only_crlf(file: Path) -> bool:
    content = file.read_bytes() if file.is_file() else b""
    return content.count(b"\n") == content.count(b"\r\n") > 0


def _advice(patch: Patch, folders: Sequence[Path], errors: str) -> str:
    for folder in folders:
        if not _git_apply(patch.content, folder, "--reverse", "--check").status:
            return "The source has this change already: remove it from the wheel's patches."
    if "patch failed" in errors:
        return "Make it again for this version of the source, on top of the patches before it."
    return (
        "Write it with `git diff` or `diff -ruN a b`, so that each path is one folder name and "
        "then the file's path in the source, as in a/setup.py."
    )


def _git_apply(content: bytes, folder: Path, *options: str) -> Finished:
    # With no repository, git applies every path from `folder`, and skips none in silence.
    argv = [f"--git-dir={os.devnull}", "apply", "-p1", "--whitespace=nowarn", *options]
    return git_in_copy(folder, *argv, text=os.fsdecode(content))
