"""Decides from git and the CI event alone whether this commit is to be published."""

from typing import Literal, NamedTuple

from packaging.version import Version

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.config.request import Request
from wheelkiln.errors import WheelkilnError
from wheelkiln.repo import version_file as versions
from wheelkiln.repo.change import Change
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import commit_of, current_branch
from wheelkiln.repo.paths import changed_paths

from .settings import PublishSettings

Action = Literal["release", "ask the index", "unchanged", "barred"]


class ReleaseDecision(NamedTuple):
    """What to do about a release at this commit, and why."""

    action: Action
    reason: str
    version: Version | None = None
    file: str | None = None
    """The version file. None if the version comes from tags, or if no own wheel is released."""
    tag: str = ""
    branch: str = ""
    uncommitted: str = ""
    """Why the tree is dirty. CI has no second chance at a release, so there it is a failure."""


def decide(
    project: Project, publishing: PublishSettings, change: Change, request: Request
) -> ReleaseDecision:
    """Return the decision. Raise if a release was demanded and none is allowed."""
    root, event = project.root, read_event()
    file = versions.find_version_file(project) if publishing.released else None
    version = versions.read_version(root, file) if file else None
    if publishing.released and not file:
        version = versions.last_tagged_version(root)
    branch = (event and event.branch) or current_branch(root)
    tag = event.tag if event else ""
    if not (event or branch) and version and change.head:
        tag = versions.tagged_versions(root, change.head).get(version, "")
    decision = ReleaseDecision("barred", "", version, file, tag, "" if tag else branch)

    barred = why_untrusted(event) or _why_no_release_commit(project, change, decision)
    if not barred and change.head:
        paths = changed_paths(root, change.head, work_tree=True)
        if paths != []:
            dirty = f"the tree is dirty ({', '.join((paths or ['git failed'])[:3])})"
            decision = decision._replace(uncommitted=f"{dirty}: commit, remove or ignore that")
            barred = None if event else decision.uncommitted
    if barred and (request.release.force or (request.nightly and not event)):
        raise WheelkilnError(f"nothing may be published: {barred}.")
    if barred:
        return decision._replace(reason=barred)
    action, reason = _compare(project, publishing, change, request, decision)
    return decision._replace(action=action, reason=reason)


def _why_no_release_commit(
    project: Project, change: Change, decision: ReleaseDecision
) -> str | None:
    """Return why HEAD may not be released, or None if it is on a tag or a release branch."""
    config, branch = project.config, decision.branch
    if change.head is None:
        return "this is no git commit"
    if decision.tag or branch == config.main_branch:
        return None
    if branch and PathFilter(config.ci.release_branches).matches(branch):
        return None
    return (
        f"{branch or 'a detached HEAD'} is neither {config.main_branch} nor one of "
        f"{TABLE}.ci.release-branches"
    )


def _compare(
    project: Project,
    publishing: PublishSettings,
    change: Change,
    request: Request,
    decision: ReleaseDecision,
) -> tuple[Action, str]:
    """Return the action and its reason, from the flags, the tag and the earlier version."""
    root, version, file = project.root, decision.version, decision.file
    if publishing.released and not version:
        reason = f"no git tag holds a version, and {PUBLISH_TABLE}.version-file is not set"
        if request.release.force or request.nightly or decision.tag:
            raise WheelkilnError(f"{reason}. Set it, or fetch the tags.")
        return "barred", reason
    if request.nightly:
        return "release", "a nightly was asked for"
    if decision.tag and version:
        _check_tag(project, change, decision.tag, version)
        return "release", f"the tag {decision.tag} names this version"
    if request.release.force:
        return "release", "--force was given"
    if not version:
        return "unchanged", "no wheel of the project's own is released"
    if not file:
        if version in versions.tagged_versions(root, "HEAD"):
            return "ask the index", "this commit has a version's tag, so the index decides"
        return "unchanged", "the version comes from tags, and this commit has none"
    base = change.base
    if base and not (request.base or read_event()):
        # The fork point of a release branch would make each of its later commits a release.
        base = commit_of(root, "HEAD^")
    old = versions.version_at(root, base, file) if base else None
    if old is None:
        return "ask the index", "the version before this change is unknown, so the index decides"
    if version < old:
        raise WheelkilnError(
            f"the version in {file} went down, from {old} to {version}. Installers would pass "
            "it over: raise it. If that is meant, publish it with `invoke publish --force`."
        )
    if version == old:
        return "unchanged", f"the version is still {version}"
    return "release", f"the version went from {old} to {version}"


def _check_tag(project: Project, change: Change, tag: str, version: Version) -> None:
    """Raise unless the tag spells this version and names HEAD."""
    if versions.version_in_tag(tag) != version:
        raise WheelkilnError(
            f"the tag {tag} doesn't match the version, {version}. Set the version, and tag "
            "that commit."
        )
    if commit_of(project.root, f"refs/tags/{tag}") not in (None, change.head):
        raise WheelkilnError(f"HEAD is not the commit that the tag {tag} names. Check that out.")
