"""Decides from git and the CI event alone whether this commit is to be published."""

from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.version import Version

from wheelkiln.config.decode import parse_toml, value_at
from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import TABLE, Project, without_our_table
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.config.request import Request
from wheelkiln.config.sources import input_paths, parse_source
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.repo import git
from wheelkiln.repo import version_file as versions
from wheelkiln.repo.change import Change
from wheelkiln.repo.ci_event import Event, read_event, why_untrusted
from wheelkiln.repo.paths import changed_paths

from .settings import PublishSettings

Action = Literal["release", "ask the index", "unchanged", "barred"]


class ReleaseDecision(NamedTuple):
    """What to do about a release at this commit, and why."""

    action: Action
    reason: str
    version: Version | None = None
    file: versions.VersionFile | None = None
    """The version file. None if the version comes from tags, or if no own wheel is released."""
    tag: str = ""
    branch: str = ""
    obstacle: str = ""
    """Why this checkout can't be released. In CI, it fails the run if a release is due."""
    is_release_ref: bool = False
    """Whether the run is, or may be, for a tag or a release branch."""
    warning: str = ""
    """Why a release may be due although none is planned."""
    due_since: str = ""
    """The commit that set the version, if this change did not."""
    is_unchanged: bool = False
    """Whether the base had this version, so that an earlier run has probably released it."""

    def with_action(self, action: Action, reason: str) -> "ReleaseDecision":
        return self._replace(action=action, reason=reason)


def decide(
    project: Project, publishing: PublishSettings, change: Change, request: Request
) -> ReleaseDecision:
    """Return the decision. Raise if a release was demanded and none is allowed."""
    event = read_event()
    decision = _read_checkout(project, publishing, change, event)
    barred = why_untrusted(event)
    if not barred:
        barred = _why_no_release_ref(project, decision)
        # Outside CI, a detached HEAD is the user's choice. In CI, it may be main's tip.
        may_be_one = not barred or bool(event and not decision.branch)
        decision = decision._replace(is_release_ref=may_be_one)
        if change.head is None or not barred:
            decision = decision._replace(obstacle=_find_obstacle(project, change))
        if change.head is None and may_be_one:
            barred = None
        # CI gets no second chance at a release, so there an obstacle is never a quiet skip.
        if decision.obstacle and not event:
            barred = decision.obstacle
    if barred and (request.release.force or (request.nightly and not event)):
        raise WheelkilnError(f"nothing may be published: {barred}.")
    if barred:
        return decision._replace(reason=barred)
    if publishing.released and not decision.version:
        return _without_version(project, change, request, decision)
    settled = _from_flags_and_tags(project, change, request, decision)
    return settled or _from_history(project, publishing, change, request, decision)


def _read_checkout(
    project: Project, publishing: PublishSettings, change: Change, event: Event | None
) -> ReleaseDecision:
    """Return a decision that has only the version, and the tag or the branch."""
    root = project.root
    file = versions.find_version_file(project) if publishing.released else None
    version = versions.read_version(root, file) if file else None
    if publishing.released and not file:
        version = versions.last_tagged_version(root)
    branch = (event and event.branch) or git.current_branch(root)
    tag = event.tag if event else ""
    if not (event or branch) and version and change.head:
        tag = versions.tagged_versions(root, change.head).get(version, "")
    return ReleaseDecision("barred", "", version, file, tag, "" if tag else branch)


def _why_no_release_ref(project: Project, decision: ReleaseDecision) -> str | None:
    """Return why HEAD may not be released, or None if it is on a tag or a release branch."""
    config, branch = project.config, decision.branch
    if decision.tag or branch == config.main_branch:
        return None
    if branch and PathFilter(config.ci.release_branches).matches(branch):
        return None
    return (
        f"{branch or 'a detached HEAD'} is neither {config.main_branch} nor one of "
        f"{TABLE}.ci.release-branches"
    )


def _find_obstacle(project: Project, change: Change) -> str:
    """Return why the checkout is not known to be exactly one commit, or nothing if it is."""
    root = project.root
    if change.head is None:
        problem = git.why_git_fails(root) or "there is no repository, or no commit yet"
        return (
            f"this is no git commit that git can read ({problem}): install git, check the "
            "repository out, and if another user owns it, add it to git's safe.directory"
        )
    paths = changed_paths(root, change.head, work_tree=True)
    if paths is None:
        return f"git can't read the checkout ({git.complaint(root, 'status')}): check it out again"
    # What else a wheel reads is for the gate to judge.
    if paths := [path for path in paths if not path.startswith("../")]:
        return f"the tree is dirty ({', '.join(paths[:3])}): commit, remove or ignore that"
    return ""


def _without_version(
    project: Project, change: Change, request: Request, decision: ReleaseDecision
) -> ReleaseDecision:
    """Decide for a project whose version comes from tags, when git shows none."""
    if change.head is None:
        raise WheelkilnError(f"a release may be due, but {decision.obstacle}.")
    reason = f"no git tag holds a version, and {PUBLISH_TABLE}.version-file is not set"
    if request.release.force or request.nightly or decision.tag:
        raise WheelkilnError(f"{reason}. Set it, or fetch the tags.")
    if not git.is_shallow(project.root):
        return decision._replace(reason=reason)
    warning = (
        "whether a release is missing is unknown: the version comes from tags, and this shallow "
        "clone has none. Check out with fetch-depth: 0, or GIT_DEPTH: 0"
    )
    return decision._replace(reason=reason, warning=warning)


def _from_flags_and_tags(
    project: Project, change: Change, request: Request, decision: ReleaseDecision
) -> ReleaseDecision | None:
    """Return the decision, or None if the version file's history decides."""
    version = decision.version
    if request.nightly:
        return decision.with_action("release", "a nightly was asked for")
    if decision.tag and version:
        _check_tag(project, change, decision.tag, version)
        return decision.with_action("release", f"the tag {decision.tag} names this version")
    if request.release.force:
        return decision.with_action("release", "--force was given")
    if not version:
        return decision.with_action("unchanged", "no wheel of the project's own is released")
    if decision.file:
        return None
    if version in versions.tagged_versions(project.root, "HEAD"):
        reason = "this commit has a version's tag, so the index decides"
        return decision.with_action("ask the index", reason)
    reason = "the version comes from tags, and this commit has none"
    return decision.with_action("unchanged", reason)


def _from_history(
    project: Project,
    publishing: PublishSettings,
    change: Change,
    request: Request,
    decision: ReleaseDecision,
) -> ReleaseDecision:
    """Decide by when the version was set. A release that was due once is due until it is sent."""
    root, version, file = project.root, decision.version, decision.file
    assert version and file
    base = change.base
    if base and not (request.base or read_event()):
        # The fork point of a release branch would make each of its later commits a release.
        base = git.commit_of(root, "HEAD^")
    old = versions.version_at(root, base, file) if base else None
    if old and version < old:
        raise WheelkilnError(
            f"the version in {file} went down, from {old} to {version}. Installers would pass "
            "it over: raise it. If that is meant, publish it with `invoke publish --force`."
        )
    if old and version > old:
        return decision.with_action("release", f"the version went from {old} to {version}")

    state = "the version before this change is unknown"
    if old:
        state = f"the version is still {version}"
    decision = decision.with_action("ask the index", f"{state}, so the index decides")
    decision = decision._replace(is_unchanged=bool(old))
    if publishing.table.catch_up:
        return decision

    commit, is_certain = _version_origin(root, file, version)
    if not commit:
        return decision
    if not _has_publish_table(project, commit):
        reason = f"the version is still {version}, which was set before publishing was configured"
        return decision.with_action("unchanged", reason)
    if old and not is_certain and not decision.obstacle:
        obstacle = (
            f"this shallow clone doesn't show that {version} was set after publishing was "
            "configured: check out with fetch-depth: 0, or GIT_DEPTH: 0"
        )
        decision = decision._replace(obstacle=obstacle)
    return decision._replace(due_since=commit)


def _has_publish_table(project: Project, commit: str) -> bool:
    with suppress(ConfigError):
        pyproject = git.file_at(project.root, commit, "pyproject.toml") or b""
        return value_at(parse_toml(pyproject, "pyproject.toml"), PUBLISH_TABLE) is not None
    return False


def _check_tag(project: Project, change: Change, tag: str, version: Version) -> None:
    """Raise unless the tag spells this version and names HEAD."""
    if versions.version_in_tag(tag) != version:
        raise WheelkilnError(
            f"the tag {tag} doesn't match the version, {version}. Set the version, and tag "
            "that commit."
        )
    if git.commit_of(project.root, f"refs/tags/{tag}") not in (None, change.head):
        raise WheelkilnError(f"HEAD is not the commit that the tag {tag} names. Check that out.")


def _version_origin(root: Path, file: versions.VersionFile, version: Version) -> tuple[str, bool]:
    """Return the commit that set the version on this branch, if any, and whether that is certain.

    It isn't where a shallow clone's history ends, since that commit seems to have added every file.
    """
    found = ""
    log = ["--literal-pathspecs", "log", "--first-parent", "--format=%H", "--"]
    for commit in (git.git(root, *log, *file.inputs) or "").split():
        if versions.version_at(root, commit, file) != version:
            return found, True
        found = commit
    return found, not git.is_shallow(root)


def released_commit(root: Path, file: versions.VersionFile | None, version: Version | None) -> str:
    """Return the version's tag, or else the commit that set the version. Empty if unknown."""
    for tag in (git.git(root, "tag", "--merged", "HEAD") or "").split():
        if versions.version_in_tag(tag) == version:
            return f"refs/tags/{tag}"
    commit, is_certain = _version_origin(root, file, version) if file and version else ("", False)
    return commit if is_certain else ""


def why_drifted(project: Project, names: list[str], decision: ReleaseDecision) -> str | None:
    """Return why new cells of these wheels may not join the released version, or None."""
    root, config, version = project.root, project.config, decision.version
    commit = released_commit(root, decision.file, version)
    paths = changed_paths(root, commit, work_tree=False) if commit else None
    if paths is None:
        return f"this clone doesn't show which commit {version} was"

    before, now = (git.file_at(root, at, "pyproject.toml") or b"" for at in (commit, "HEAD"))
    # A new cell comes with an edit to these.
    ignored = ["!.github/**", "!.gitlab-ci.yml"]
    if without_our_table(before) == without_our_table(now):
        ignored.append("!pyproject.toml")
    for wheel in (config.wheels[name] for name in names):
        inputs = input_paths(project, wheel, parse_source(wheel.source, root, "source"))
        if path := next(filter(PathFilter([*inputs, *ignored]).matches, paths), None):
            return f"{path} has changed since {version}"
    return None
