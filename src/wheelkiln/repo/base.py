"""The commit that a change is compared with. Only the clone is asked: nothing is fetched."""

from pathlib import Path

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError

from .ci_event import Event
from .git import commit_of, current_branch, git, git_line


class NoBase(Exception):
    """Every job is selected, for this reason."""


def find_base(root: Path, head: str, config: Config, ref: str | None, event: Event | None) -> str:
    if ref:
        target = commit_of(root, ref)
        if target is None and not _is_shallow(root):
            raise ConfigError(f"--base {ref}: git knows no such commit. Fetch it, or use --all.")
        return _fork_point(root, head, ref, [target] if target else [])
    if event is None:
        return _local_base(root, head, config.main_branch)
    if event.kind == "whole":
        raise NoBase(event.reason)
    if event.kind == "merge":
        return _merge_base(root, head, event)
    return _push_base(root, head, config, event)


def _local_base(root: Path, head: str, main: str) -> str:
    if current_branch(root) != main:
        return _fork_point(root, head, main, _tips(root, main))
    if parent := commit_of(root, "HEAD^"):
        return parent
    raise _missing(root, "HEAD has no parent in this clone")


def _merge_base(root: Path, head: str, event: Event) -> str:
    # The event's commit is often no fork point, so it serves only when the branch can't.
    for tips in (_tips(root, event.branch, in_ci=True), _present(root, event.commit)):
        base = git_line(root, "merge-base", head, *tips) if tips else None
        # HEAD itself means that the change is merged by now, or is not what was checked out.
        if base and base != head:
            return base
    target = event.branch or "the target branch"
    raise _missing(root, f"this clone doesn't show where HEAD left {target}")


def _push_base(root: Path, head: str, config: Config, event: Event) -> str:
    main, before = config.main_branch, _present(root, event.commit)
    is_main = event.branch in (main, event.default_branch, "")
    is_new = bool(event.commit) and not event.commit.strip("0")
    if is_main or (not is_new and PathFilter(config.ci.release_branches).matches(event.branch)):
        # After a force push this is no ancestor, and the difference holds what was dropped too.
        if before:
            return before[0]
        if is_new:
            raise NoBase(f"no base: this push created {event.branch}")
        raise _missing(root, "the commit before this push is not in this clone")
    tips = _tips(root, main, in_ci=True) or _tips(root, event.default_branch, in_ci=True)
    base = _fork_point(root, head, main, tips)
    # The branch may have been merged while this run waited.
    return before[0] if base == head and before else base


def _fork_point(root: Path, head: str, name: str, tips: list[str]) -> str:
    if not tips:
        raise _missing(root, f"{name} is not in this clone")
    # Of several tips, git takes the one that HEAD left last.
    if base := git_line(root, "merge-base", head, *tips):
        return base
    raise _missing(root, f"{name} and HEAD share no commit here")


def _tips(root: Path, branch: str, *, in_ci: bool = False) -> list[str]:
    """Full names, since a tag may be called like the branch."""
    listing = git(root, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes") or ""
    known = set(listing.split("\n"))
    local = [f"refs/heads/{branch}"]
    remote = [f"refs/remotes/{name}/{branch}" for name in ("origin", "upstream")]
    # In CI, a fork's own `main` may be checked out under that name.
    return sorted(known.intersection(remote if in_ci else local + remote) or known & {*local})


def _present(root: Path, commit: str) -> list[str]:
    found = commit_of(root, commit) if commit else None
    return [found] if found else []


def _is_shallow(root: Path) -> bool:
    return git_line(root, "rev-parse", "--is-shallow-repository") == "true"


def _missing(root: Path, what: str) -> NoBase:
    fix = "; it is shallow, so check out with fetch-depth: 0, or GIT_DEPTH: 0"
    return NoBase(f"no base: {what}{fix * _is_shallow(root)}")
