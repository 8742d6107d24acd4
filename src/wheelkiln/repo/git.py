"""Read-only git queries."""

import os
import re
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process
from wheelkiln.system.log import Log

_GIT = [
    *("git", "--no-optional-locks", "--no-replace-objects"),
    # Without this, a file that was only touched would count as changed.
    *("-c", "diff.autoRefreshIndex=true"),
    # Each of these could make git overlook an edit.
    *("-c", "core.fsmonitor=", "-c", "core.ignoreStat=false"),
]
# A diff of a large checkout on a network disk can take minutes.
TIMEOUT_SECONDS = 600
_NO_SUCH_REF = 1
_TIMED_OUT = 124
_TIMEOUT_SECONDS = 120


def _query(folder: Path, *arguments: str, text: str = "", index: str = "") -> process.Finished:
    argv = [*_GIT, *arguments]
    if index:
        # A split index would be written into the repository, and a sparse one hides files.
        settings = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
        argv = ["env", f"GIT_INDEX_FILE={index}", *_GIT, *settings, *arguments]
    finished = process.query(argv, cwd=folder, text=text, timeout=TIMEOUT_SECONDS)
    # Callers read a failure as "there is no such commit or file", which a timeout doesn't show.
    if finished.status == _TIMED_OUT:
        raise WheelkilnError(f"{finished.errors}. Check that `git status` works in {folder}.")
    return finished


def git(folder: Path, *arguments: str, text: str = "", index: str = "") -> str | None:
    """Run git and return its output, or None if it failed.

    `text` is its standard input. `index` names a file to use in place of the checkout's index.
    """
    finished = _query(folder, *arguments, text=text, index=index)
    return None if finished.status else finished.output


def complaint(folder: Path, *arguments: str) -> str:
    """Run git and return the first line of its error output."""
    return _query(folder, *arguments).errors.partition("\n")[0]


def checkout_root(folder: Path) -> Path | None:
    """Return the nearest folder at or above `folder` that has a `.git`, without asking git."""
    real = folder.resolve()
    return next((top for top in (real, *real.parents) if os.path.lexists(top / ".git")), None)


def why_git_fails(folder: Path) -> str | None:
    """Return why git can't read the checkout that `folder` is in, or None.

    Git may be missing, refuse the checkout's owner, or find it damaged. A folder that is in no
    checkout, and a repository with no commit yet, are not failures.
    """
    if checkout_root(folder) is None:
        return None
    finished = _query(folder, "rev-parse", "-q", "--verify", "HEAD")
    if finished.status == _NO_SUCH_REF:
        return None
    if not finished.status:
        finished = _query(folder, "cat-file", "commit", "HEAD")
    if not finished.status:
        return None
    # All of git's lines are kept, since they hold the fix, such as the `safe.directory` command.
    return " ".join(finished.errors.split()) or f"git exited with status {finished.status}"


def git_line(folder: Path, *arguments: str) -> str | None:
    """Run git and return its one line of output, or None if it failed."""
    output = git(folder, *arguments)
    return None if output is None else output.removesuffix("\n")


def git_paths(
    folder: Path, command: str, *arguments: str, text: str = "", index: str = ""
) -> list[str] | None:
    """Run a git command with `-z` and return the paths that it lists, or None if it failed."""
    output = git(folder, command, "-z", *arguments, text=text, index=index)
    return None if output is None else output.split("\0")[:-1]


def commit_of(folder: Path, ref: str) -> str | None:
    """Return the id of the commit that `ref` names, or None if git finds none."""
    return git_line(folder, "rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")


def file_at(folder: Path, commit: str, path: str) -> bytes | None:
    """Return a file's content at a commit, or None. `path` is relative to `folder`."""
    text = git(folder, "cat-file", "blob", f"{commit}:./{path}")
    return None if text is None else os.fsencode(text)


def current_branch(folder: Path) -> str:
    """Return the name of the checked-out branch, or an empty string on a detached HEAD."""
    return (git_line(folder, "symbolic-ref", "-q", "HEAD") or "").removeprefix("refs/heads/")


def ignored(folder: Path, paths: list[str]) -> set[str]:
    """Return those of `paths` that git ignores and doesn't track."""
    # `./` keeps git from reading a name as a pattern.
    listing = "".join(f"./{path}\0" for path in paths)
    matched = git_paths(folder, "check-ignore", "--no-index", "--stdin", text=listing) or []
    if not matched:
        return set()
    tracked = git_paths(folder, "ls-files", "--recurse-submodules") or []
    return {path.removeprefix("./") for path in matched}.difference(tracked)


def is_shallow(root: Path) -> bool:
    """Return whether the clone lacks the older part of its history."""
    return git_line(root, "rev-parse", "--is-shallow-repository") == "true"


def without_prompts() -> dict[str, str]:
    """Return an environment in which git fails instead of asking for a password."""
    return {**os.environ, "GIT_TERMINAL_PROMPT": "0"}


def resolve_ref(url: str, ref: str, log: Log) -> str:
    """Return the commit that a tag, branch or commit id names in the repository at `url`."""
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref
    argv = ["git", "ls-remote", "--", url, ref, ref + "^{}"]
    what = f"reading {url}"
    listing = process.run(argv, log, what, env=without_prompts(), timeout=_TIMEOUT_SECONDS).output
    refs = {name: commit for commit, name in re.findall(r"^(\w+)\t(.+)$", listing, re.MULTILINE)}
    for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref):
        if name in refs:
            return str(refs[name])
    if re.fullmatch(r"[0-9a-f]{7,64}", ref):
        return ref
    raise WheelkilnError(f"{url} has no branch or tag {ref!r}. Check the ref.")
