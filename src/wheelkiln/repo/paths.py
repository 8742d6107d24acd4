"""Lists the paths that differ from a commit."""

import os
import tempfile
from pathlib import Path

from .git import git, git_paths

SUBMODULE_MODE = "160000"
_OWN_OUTPUT = ("wheelhouse/", ".wheelkiln/", ".nox/")
_DIFF = ["--raw", "--no-renames", "--ignore-submodules=none", f"-O{os.devnull}"]


def changed_paths(folder: Path, base: str, *, work_tree: bool) -> list[str] | None:
    """Return the repository's paths that differ from `base`, or None if git fails.

    They start at `folder`, so those outside it start with `../`. With `work_tree`, uncommitted and
    untracked files count. A rename gives both paths. A changed submodule gives `name/` and every
    file in it.
    """
    place = git(folder, "rev-parse", "--show-cdup", "--show-prefix")
    if place is None:
        return None
    up, _, prefix = place.removesuffix("\n").partition("\n")
    top = folder.resolve() / up
    found = differences(top, base, work_tree=work_tree)
    if found is None:
        return None

    paths = []
    for path, is_submodule in found.items():
        if is_submodule:
            paths += [f"{path}/{name}" for name in ["", *_submodule_files(top / path)]]
        else:
            paths.append(path)
    if prefix:
        paths = [path_from(prefix, path) for path in paths]

    cache = os.path.expanduser(os.environ.get("WHEELKILN_CACHE") or "/")
    own_output = (*_OWN_OUTPUT, os.path.relpath(os.path.realpath(cache), folder.resolve()) + "/")
    return sorted(p for p in paths if not p.startswith(own_output) and "__pycache__/" not in p)


def path_from(prefix: str, path: str) -> str:
    """Return a path as seen from the folder `prefix`. Both start at the top; `prefix` ends in /."""
    steps_up = ""
    while not path.startswith(prefix):
        prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
        steps_up += "../"
    return steps_up + path.removeprefix(prefix)


def differences(top: Path, base: str, *, work_tree: bool) -> dict[str, bool] | None:
    """Return each path of a checkout that differs from `base`, and whether it is a submodule."""
    if not work_tree:
        return _diff(top, base, "HEAD")

    # See -v and -t in https://git-scm.com/docs/git-ls-files for these letters.
    listing = git_paths(top, "ls-files", "-v", "--cached", "--others", "--exclude-standard")
    found = _diff(top, base)
    if listing is None or found is None:
        return None
    unusual = [(line[0], line[2:]) for line in listing if line[0] not in "HM"]
    found |= {name: False for tag, name in unusual if tag == "?"}

    overlooked = {
        name
        for tag, name in unusual
        # A file that a sparse checkout leaves out is not deleted.
        if tag != "?" and (tag not in "Ss" or os.path.lexists(top / name))
    }
    if overlooked:
        seen_anew = _diff_with_new_index(top, base)
        if seen_anew is None:
            return None
        found |= {name: seen_anew[name] for name in overlooked & seen_anew.keys()}
    return found


def _diff_with_new_index(top: Path, base: str) -> dict[str, bool] | None:
    """Compare the work tree with `base`, through an index in which no file is marked unchanged."""
    with tempfile.TemporaryDirectory() as folder:
        index = os.path.join(folder, "index")
        if git(top, "read-tree", "HEAD", index=index) is None:
            return None
        return _diff(top, base, index=index)


def _diff(top: Path, *commits: str, index: str = "") -> dict[str, bool] | None:
    raw = git_paths(top, "diff", *_DIFF, *commits, "--", index=index)
    if raw is None:
        return None
    pairs = zip(raw[::2], raw[1::2], strict=True)
    return {path: SUBMODULE_MODE in modes[1:].split()[:2] for modes, path in pairs}


def _submodule_files(folder: Path) -> list[str]:
    is_checked_out = (folder / ".git").exists()
    return (is_checked_out and git_paths(folder, "ls-files", "--recurse-submodules")) or []
