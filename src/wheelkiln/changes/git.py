"""Questions to git that change nothing."""

from pathlib import Path

from .. import process


def git(folder: Path, *arguments: str) -> str | None:
    """The command's output, or None if it failed."""
    finished = process.query(["git", "--no-optional-locks", *arguments], cwd=folder)
    return None if finished.status else finished.output


def git_line(folder: Path, *arguments: str) -> str | None:
    output = git(folder, *arguments)
    return None if output is None else output.removesuffix("\n")


def git_paths(folder: Path, command: str, *arguments: str) -> list[str] | None:
    output = git(folder, command, "-z", *arguments)
    return None if output is None else output.split("\0")[:-1]


def commit_of(folder: Path, ref: str) -> str | None:
    return git_line(folder, "rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
