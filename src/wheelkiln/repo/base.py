"""Finds the base: the commit that a change is compared with. Nothing is fetched."""

from pathlib import Path

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError

from .ci_event import Event
from .git import commit_of, current_branch, git, git_line, is_shallow


class NoBase(Exception):
    """There is no base, so every job is selected. The message gives the reason."""


def find_base(root: Path, head: str, config: Config, ref: str | None, event: Event | None) -> str:
    """Return the base for `--base REF`, a CI event or a local run, or raise `NoBase`."""
    if ref:
        target = commit_of(root, ref)
        if target is None and not is_shallow(root):
            raise ConfigError(f"--base {ref}: git knows no such commit. Fetch it, or use --all.")
        return _fork_point(root, head, ref, [target] if target else [])
    if event is None:
        return _local_base(root, head, config.main_branch)
    if event.kind == "whole":
        raise NoBase(event.reason)
    if event.kind == "merge":
        return _pull_request_base(root, head, event)
    return _push_base(root, head, config, event)


def _local_base(root: Path, head: str, main: str) -> str:
    """Return the fork point from the main branch, or HEAD's parent when on that branch."""
    if current_branch(root) != main:
        return _fork_point(root, head, main, _branch_tips(root, main))
    if parent := commit_of(root, "HEAD^"):
        return parent
    raise _no_base(root, "HEAD has no parent in this clone")


def _pull_request_base(root: Path, head: str, event: Event) -> str:
    """Return the commit at which a pull request left its target branch."""
    # The event's commit is often not the fork point, so the target branch is tried first.
    for tips in (_branch_tips(root, event.branch, in_ci=True), _if_in_clone(root, event.commit)):
        base = git_line(root, "merge-base", head, *tips) if tips else None
        # A base equal to HEAD means that the change was merged already, or was not checked out.
        if base and base != head:
            return base
    target = event.branch or "the target branch"
    raise _no_base(root, f"this clone doesn't show where HEAD left {target}")


def _push_base(root: Path, head: str, config: Config, event: Event) -> str:
    """Return the commit before a push to a release branch, or else the fork point from main."""
    main, before = config.main_branch, _if_in_clone(root, event.commit)
    is_main = event.branch in (main, event.default_branch, "")
    is_new = bool(event.commit) and not event.commit.strip("0")
    if is_main or (not is_new and PathFilter(config.ci.release_branches).matches(event.branch)):
        # After a force push, `before` is not an ancestor, so the diff includes dropped commits.
        if before:
            return before[0]
        if is_new:
            raise NoBase(f"no base: this push created {event.branch}")
        raise _no_base(root, "the commit before this push is not in this clone")
    tips = _branch_tips(root, main, in_ci=True) or _branch_tips(
        root, event.default_branch, in_ci=True
    )
    base = _fork_point(root, head, main, tips)
    # The branch may have been merged while this run waited.
    return before[0] if base == head and before else base


def _fork_point(root: Path, head: str, name: str, tips: list[str]) -> str:
    if not tips:
        raise _no_base(root, f"{name} is not in this clone")
    # Given several tips, git returns the most recent of their merge bases with HEAD.
    if base := git_line(root, "merge-base", head, *tips):
        return base
    raise _no_base(root, f"{name} and HEAD share no commit here")


def _branch_tips(root: Path, branch: str, *, in_ci: bool = False) -> list[str]:
    """Return a branch's local and remote refs, in full, since a tag may have the same name."""
    listing = git(root, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes") or ""
    known = set(listing.split("\n"))
    local = [f"refs/heads/{branch}"]
    remote = [f"refs/remotes/{name}/{branch}" for name in ("origin", "upstream")]
    # In CI, a fork's own `main` may be checked out under that name.
    return sorted(known.intersection(remote if in_ci else local + remote) or known & {*local})


def _if_in_clone(root: Path, commit: str) -> list[str]:
    """Return a list of the commit's id, or an empty list if the clone lacks the commit."""
    found = commit_of(root, commit) if commit else None
    return [found] if found else []


def _no_base(root: Path, cause: str) -> NoBase:
    if is_shallow(root):
        cause += "; it is shallow, so check out with fetch-depth: 0, or GIT_DEPTH: 0"
    return NoBase(f"no base: {cause}")
