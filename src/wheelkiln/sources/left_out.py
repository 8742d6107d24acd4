"""Tells a build that needs a file which is not among its inputs, and names the fix."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from wheelkiln.errors import WheelkilnError

from .source_tree import SourceTree

_FILE_NAME = re.compile(r"[\w.+-]*\w")
_NAMES_SHOWN = 3


def advice_on_inputs(inputs: SourceTree, copy: Path, logged: str, where: str) -> list[str]:
    """Return lines for a failed build, on the files that its copy lacked. `where` is its table."""
    mentioned = set(_FILE_NAME.findall(logged))
    left_out, lines = inputs.left_out, []
    if suspects := [name for name in left_out if os.path.basename(name) in mentioned]:
        shown = ", ".join(map(inputs.pattern_path, suspects[:_NAMES_SHOWN]))
        lines.append(f"It mentions {shown}, which it can't read. Add that to {where}.paths.")
    elif left_out or not inputs.has_git:
        lines.append(f"It can read only its inputs. If it needs more, add that to {where}.paths.")
    if not inputs.has_git and "git" in mentioned:
        lines.append(f'If it asks git, add ".git" to {where}.paths.')
    links = (name for name in inputs.files if os.path.basename(name) in mentioned)
    if link := next((name for name in links if _dangles(copy / name)), None):
        lines.append(f"It mentions {_explain_link(inputs, link)}")
    return lines


def refuse_partial_packages(
    inputs: SourceTree, copy: Path, in_wheel: Collection[str], where: str
) -> None:
    """Raise if a package that the wheel ships has a file which the build could not read.

    A backend finds a package's files by listing its folder, so it would never miss that file.
    """
    packages = tuple(_shipped_folders(inputs.files, set(in_wheel)))
    for name in inputs.left_out:
        if name.startswith(packages) and not inputs.is_excluded(name):
            path = inputs.pattern_path(name)
            raise WheelkilnError(
                f"{path} lies in a package of the wheel, but the build could not read it. Add it "
                f'to {where}.paths, or write "!{path}" there to leave it out.'
            )
    for name in inputs.files:
        if name.startswith(packages) and _dangles(copy / name):
            raise WheelkilnError(f"the wheel's package has {_explain_link(inputs, name)}")


def _shipped_folders(files: Collection[str], in_wheel: set[str]) -> set[str]:
    """Return the source's folders that are top-level packages of the wheel."""
    folders = set()
    for name in files:
        parts = name.split("/")
        for depth in range(len(parts) - 1):
            if "/".join(parts[depth:]) in in_wheel:
                folders.add("/".join(parts[: depth + 1]) + "/")
    return folders


def _dangles(path: Path) -> bool:
    return path.is_symlink() and not path.exists()


def _explain_link(inputs: SourceTree, name: str) -> str:
    path = inputs.pattern_path(name)
    return (
        f"{path}, a link that leads to no input of the build. Commit what it leads to, and make "
        f'the link relative; or leave it out, as in paths = ["**", "!{path}"].'
    )
