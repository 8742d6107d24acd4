"""Finds the commit that set a version, and tells whether a wheel's code has changed since."""

from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import Project, without_our_table
from wheelkiln.config.sources import input_paths, parse_source
from wheelkiln.repo.git import file_at, git, is_shallow
from wheelkiln.repo.paths import changed_paths
from wheelkiln.repo.version_file import VersionFile, version_at, version_in_tag


class VersionOrigin(NamedTuple):
    """The oldest commit in the clone since which the version has not changed."""

    commit: str
    is_certain: bool
    """False if a shallow clone's history ends there."""


def version_origin(root: Path, file: VersionFile, version: Version) -> VersionOrigin | None:
    """Return the commit that set the version on this branch, or None if no commit has it."""
    found = None
    log = ["--literal-pathspecs", "log", "--first-parent", "--format=%H", "--"]
    for commit in (git(root, *log, *file.inputs) or "").split():
        if version_at(root, commit, file) != version:
            return VersionOrigin(found, is_certain=True) if found else None
        found = commit
    # A shallow clone's first commit seems to have added every file.
    return VersionOrigin(found, is_certain=not is_shallow(root)) if found else None


def why_drifted(
    project: Project, names: list[str], file: VersionFile | None, version: Version | None
) -> str | None:
    """Return why new cells of these wheels may not join the released version, or None."""
    root, config = project.root, project.config
    commit = released_commit(root, file, version)
    paths = changed_paths(root, commit, work_tree=False) if commit else None
    if commit is None or paths is None:
        return f"this clone doesn't show which commit {version} was"
    before, now = (file_at(root, at, "pyproject.toml") or b"" for at in (commit, "HEAD"))
    # A new cell comes with an edit to these.
    ignored = ["!.github/**", "!.gitlab-ci.yml"]
    if without_our_table(before) == without_our_table(now):
        ignored.append("!pyproject.toml")
    for wheel in (config.wheels[name] for name in names):
        inputs = input_paths(project, wheel, parse_source(wheel.source, root, "source"))
        if path := next(filter(PathFilter([*inputs, *ignored]).matches, paths), None):
            return f"{path} has changed since {version}"
    return None


def released_commit(root: Path, file: VersionFile | None, version: Version | None) -> str | None:
    """Return the version's tag, or else the commit that set the version. None if unknown."""
    for tag in (git(root, "tag", "--merged", "HEAD") or "").split():
        if version_in_tag(tag) == version:
            return f"refs/tags/{tag}"
    origin = version_origin(root, file, version) if file and version else None
    return origin.commit if origin and origin.is_certain else None
