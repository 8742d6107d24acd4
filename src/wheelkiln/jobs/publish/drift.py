"""Tells whether a wheel's code has changed since its version was released."""

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import Project, without_our_table
from wheelkiln.config.sources import parse_source, watched_paths
from wheelkiln.repo.git import file_at, git, is_shallow
from wheelkiln.repo.paths import changed_paths
from wheelkiln.repo.version_file import version_at, version_in_tag

from .decision import ReleaseDecision


def why_drifted(project: Project, names: list[str], decision: ReleaseDecision) -> str | None:
    """Return why new cells of these wheels may not join the released version, or None."""
    root, config = project.root, project.config
    commit = released_commit(project, decision)
    paths = changed_paths(root, commit, work_tree=False) if commit else None
    if commit is None or paths is None:
        return f"this clone doesn't show which commit {decision.version} was"
    before, now = (file_at(root, at, "pyproject.toml") or b"" for at in (commit, "HEAD"))
    ignored = [*config.ignore, ".github/**", ".gitlab-ci.yml"]
    if without_our_table(before) == without_our_table(now):
        ignored.append("pyproject.toml")
    for wheel in (config.wheels[name] for name in names):
        watched = watched_paths(project, wheel, parse_source(wheel.source, root, "source"))
        counted = PathFilter([*watched, *(f"!{p}" for p in ignored if not p.startswith("!"))])
        if path := next(filter(counted.matches, paths), None):
            return f"{path} has changed since {decision.version}"
    return None


def released_commit(project: Project, decision: ReleaseDecision) -> str | None:
    """Return the version's tag, or else the commit that set the version. None if unknown."""
    root, file = project.root, decision.file
    for tag in (git(root, "tag", "--merged", "HEAD") or "").split():
        if version_in_tag(tag) == decision.version:
            return f"refs/tags/{tag}"
    if file is None:
        return None
    found = None
    log = ["--literal-pathspecs", "log", "--first-parent", "--format=%H", "--"]
    for commit in (git(root, *log, *file.inputs) or "").split():
        if version_at(root, commit, file) != decision.version:
            return found
        found = commit
    # A shallow clone's first commit seems to have added every file.
    return None if is_shallow(root) else found
