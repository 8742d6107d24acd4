"""Finds the examples: the folders that hold a `test_ci.sh`."""

import os
from collections.abc import Iterator

from wheelkiln.config.limits import check_folder_depth
from wheelkiln.config.project import TABLE, Project, examples_root

from .git import ignored

EXAMPLE_SCRIPT = "test_ci.sh"


def why_no_root(project: Project) -> str | None:
    """Return a message if the examples' folder doesn't exist."""
    root = examples_root(project.config)
    if (project.root / root).is_dir():
        return None
    return (
        f"there is no folder {root} in the project. Set {TABLE}.examples.root to "
        f"the examples' folder."
    )


def find_examples(project: Project) -> list[str]:
    """Return the outermost folders below the examples' root that hold the script."""
    root = examples_root(project.config)
    names = [] if why_no_root(project) else sorted(_walk(str(project.root / root), ""))
    hidden = (
        ignored(project.root, [f"{root}{name}/{EXAMPLE_SCRIPT}" for name in names])
        if names
        else set()
    )
    return [name for name in names if f"{root}{name}/{EXAMPLE_SCRIPT}" not in hidden]


def _walk(top: str, below: str) -> Iterator[str]:
    check_folder_depth(below)
    with os.scandir(os.path.join(top, below)) as entries:
        folders = [entry for entry in entries if entry.is_dir() and entry.name != ".git"]
    for folder in folders:
        if os.path.isfile(os.path.join(folder.path, EXAMPLE_SCRIPT)):
            yield below + folder.name
        elif not folder.is_symlink() and not os.path.exists(f"{folder.path}/pyvenv.cfg"):
            yield from _walk(top, f"{below}{folder.name}/")
