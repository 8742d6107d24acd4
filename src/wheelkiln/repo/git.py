"""Questions to git that change nothing."""

import os
from pathlib import Path

from wheelkiln.system import process

# Without it, a file that was only touched would count as changed.
_GIT = ["git", "--no-optional-locks", "-c", "diff.autoRefreshIndex=true"]


def git(folder: Path, *arguments: str, text: str = "") -> str | None:
    """The command's output, or None if it failed."""
    finished = process.query([*_GIT, *arguments], cwd=folder, text=text)
    return None if finished.status else finished.output


def complaint(folder: Path, *arguments: str) -> str:
    return process.query([*_GIT, *arguments], cwd=folder).errors.partition("\n")[0]


def git_line(folder: Path, *arguments: str) -> str | None:
    output = git(folder, *arguments)
    return None if output is None else output.removesuffix("\n")


def git_paths(folder: Path, command: str, *arguments: str, text: str = "") -> list[str] | None:
    output = git(folder, command, "-z", *arguments, text=text)
    return None if output is None else output.split("\0")[:-1]


def commit_of(folder: Path, ref: str) -> str | None:
    return git_line(folder, "rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")


def file_at(folder: Path, commit: str, path: str) -> bytes | None:
    text = git(folder, "cat-file", "blob", f"{commit}:./{path}")
    return None if text is None else os.fsencode(text)


def current_branch(folder: Path) -> str:
    """Empty on a detached HEAD."""
    return (git_line(folder, "symbolic-ref", "-q", "HEAD") or "").removeprefix("refs/heads/")


def ignored(folder: Path, paths: list[str]) -> set[str]:
    """Those of the paths that git ignores. `./` keeps a name from being read as a pattern."""
    listing = "".join(f"./{path}\0" for path in paths)
    matched = git_paths(folder, "check-ignore", "--no-index", "--stdin", text=listing) or []
    if not matched:
        return set()
    tracked = git_paths(folder, "ls-files", "--recurse-submodules") or []
    return {path.removeprefix("./") for path in matched}.difference(tracked)
