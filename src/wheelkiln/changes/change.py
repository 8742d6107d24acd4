"""Which files differ between the base and the work tree."""

import os
from pathlib import Path
from typing import NamedTuple

from ..errors import ConfigError
from .git import commit_of, git, git_line, git_paths

OWN_OUTPUT = ("wheelhouse/", ".wheelkiln/", ".nox/")


class Change(NamedTuple):
    base: str | None
    head: str | None
    paths: tuple[str, ...] = ()
    everything: str | None = None
    """Why every job is selected, if it is."""
    old_pyproject: str | None = None


def everything(root: Path, reason: str) -> Change:
    return Change(None, commit_of(root, "HEAD"), everything=reason)


def find_change(root: Path, main_branch: str, base_ref: str | None) -> Change:
    head = commit_of(root, "HEAD")
    if head is None:
        return Change(None, None, everything="no base: this is no git repository with a commit")
    base, failure = _find_base(root, main_branch, base_ref)
    paths = _changed_paths(root, base) if base else None
    if paths is None:
        return Change(None, head, everything=f"no base: {failure or 'git diff failed'}")
    edited = "pyproject.toml" in paths
    old = git(root, "cat-file", "blob", f"{base}:./pyproject.toml") or "" if edited else None
    return Change(base, head, paths, old_pyproject=old)


def _find_base(root: Path, main_branch: str, ref: str | None) -> tuple[str | None, str]:
    if ref:
        target = commit_of(root, ref)
        if target is None and git_line(root, "rev-parse", "--is-shallow-repository") != "true":
            raise ConfigError(f"--base {ref}: git knows no such commit. Fetch it, or use --all.")
    elif os.environ.get("CI"):
        # A push may hold many commits, so the local rules below could overlook some.
        return None, "in CI the base must be given with --base"
    elif git_line(root, "symbolic-ref", "-q", "HEAD") == f"refs/heads/{main_branch}":
        return commit_of(root, "HEAD^"), "HEAD has no parent in this clone"
    else:
        ref = main_branch
        target = commit_of(root, f"refs/heads/{ref}") or commit_of(root, f"origin/{ref}")
    if target is None:
        return None, f"{ref} is not in this clone"
    return git_line(root, "merge-base", target, "HEAD"), f"{ref} and HEAD share no commit here"


def _changed_paths(root: Path, base: str) -> tuple[str, ...] | None:
    options = ["--name-only", "--no-renames", "--relative", "--ignore-submodules=none"]
    in_ci = bool(os.environ.get("CI"))
    tracked = git_paths(root, "diff", *options, base, *["HEAD"] * in_ci, "--")
    untracked = [] if in_ci else git_paths(root, "ls-files", "--others", "--exclude-standard")
    if tracked is None or untracked is None:
        return None
    cache = os.path.relpath(os.environ.get("WHEELKILN_CACHE") or "/", root) + "/"
    return tuple(
        path
        for path in sorted({*tracked, *untracked})
        if not path.startswith((*OWN_OUTPUT, cache)) and "__pycache__/" not in path
    )
