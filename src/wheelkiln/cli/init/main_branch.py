"""Chooses the `main-branch` of a project."""

from pathlib import Path

from wheelkiln.repo.git import current_branch, git, git_line

_USUAL = ("main", "master", "trunk", "develop")


def choose_main_branch(root: Path, notes: list[str]) -> str:
    """Return the branch that releases are made from. The reason is added to `notes`."""
    branch, why = _find(root)
    notes.append(f"chose main-branch {branch}: {why}")
    return branch


def _find(root: Path) -> tuple[str, str]:
    remotes = (git(root, "remote") or "").split()
    for remote in sorted(remotes, key=lambda name: name != "origin"):
        prefix = f"refs/remotes/{remote}/"
        if default := git_line(root, "symbolic-ref", "-q", f"{prefix}HEAD"):
            return default.removeprefix(prefix), f"it is {remote}'s default branch"

    # A repository with no commit has its current branch, and no ref.
    current = current_branch(root)
    branches = {current} - {""}
    for folder, depth in (("refs/heads", 2), ("refs/remotes", 3)):
        listing = git(root, "for-each-ref", f"--format=%(refname:lstrip={depth})", folder)
        branches.update((listing or "").split())

    usual = [name for name in _USUAL if name in branches]
    if len(usual) == 1:
        return usual[0], "no other branch has a main branch's usual name"
    if usual:
        chosen = current if current in _USUAL[:2] else usual[0]
        return chosen, f"a guess among {', '.join(usual)}, so check it"
    if len(branches) == 1:
        return branches.pop(), "it is the only branch"
    if current:
        return current, "it is checked out, and git knows no default branch, so check it"
    return _USUAL[0], "git knows no default branch, so check it"
