"""Lists the paths that differ from a commit."""

import os
from pathlib import Path

from .git import git_paths

_OWN_OUTPUT = ("wheelhouse/", ".wheelkiln/", ".nox/")
_SUBMODULE_MODE = "160000"


def changed_paths(folder: Path, base: str, *, work_tree: bool) -> list[str] | None:
    """Return the paths below `folder` that differ from `base`, or None if git fails.

    With `work_tree`, uncommitted and untracked files count. A rename gives both paths. A changed
    submodule gives `name/` and every file in it.
    """
    options = ["--raw", "--no-renames", "--relative", "--ignore-submodules=none", f"-O{os.devnull}"]
    commits = [base] if work_tree else [base, "HEAD"]
    raw = git_paths(folder, "diff", *options, *commits, "--")
    untracked = git_paths(folder, "ls-files", "--others", "--exclude-standard") if work_tree else []
    if raw is None or untracked is None:
        return None
    paths = set(untracked)
    for modes, path in zip(raw[::2], raw[1::2], strict=True):
        if _SUBMODULE_MODE in modes[1:].split()[:2]:
            paths.update(f"{path}/{name}" for name in ["", *_submodule_files(folder / path)])
        else:
            paths.add(path)
    cache = os.path.expanduser(os.environ.get("WHEELKILN_CACHE") or "/")
    own_output = (*_OWN_OUTPUT, os.path.relpath(os.path.realpath(cache), folder.resolve()) + "/")
    return sorted(p for p in paths if not p.startswith(own_output) and "__pycache__/" not in p)


def _submodule_files(folder: Path) -> list[str]:
    is_checked_out = (folder / ".git").exists()
    return (is_checked_out and git_paths(folder, "ls-files", "--recurse-submodules")) or []
