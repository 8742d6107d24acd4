"""Describes the event that started this CI run, in the same terms for GitHub and GitLab."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from wheelkiln.config.decode import value_at
from wheelkiln.config.schema import RunKind
from wheelkiln.errors import ConfigError, suggest

_FULL_RUN_REASONS = {
    "schedule": "a scheduled run",
    "workflow_dispatch": "a manual run",
    "web": "a manual run",
    "release": "a release",
}
_TRUSTED_GITLAB_SOURCES = ("api", "trigger", "pipeline", "parent_pipeline")
_PULL_REQUEST_VARIABLES = (
    *("CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID", "CHANGE_ID"),
    *("BUILDKITE_PULL_REQUEST", "CIRCLE_PULL_REQUEST", "TRAVIS_PULL_REQUEST"),
    "SYSTEM_PULLREQUEST_PULLREQUESTID",
)
_TAG_REASON = "a tag was pushed"
_GITLAB_DRAFT = re.compile(r"\s*(?:draft:|\[draft\]|\(draft\))", re.IGNORECASE)


class Event(NamedTuple):
    """The event that started a CI run."""

    kind: Literal["merge", "push", "whole"]
    """`merge` for a pull request or merge queue, `push` for a branch, `whole` to run every job."""
    branch: str = ""
    """The pull request's target, or the branch that was pushed to or that the run is for."""
    commit: str = ""
    """The target branch's tip when the event was sent, or the branch's tip before the push."""
    default_branch: str = ""
    draft: bool = False
    reason: str = ""
    """Why every job runs, if `kind` is `whole`."""
    tag: str = ""
    trusted: bool = True
    """False for events such as a comment, whose workflow may have checked anyone's code out."""


def read_event() -> Event | None:
    """Return the event that started this run, or None outside CI."""
    if name := os.environ.get("GITHUB_EVENT_NAME"):
        return _from_github(name)
    if os.environ.get("GITLAB_CI") or os.environ.get("CI_PIPELINE_SOURCE"):
        return _from_gitlab()
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        # A push may hold many commits, so the local rules could overlook some.
        return Event("whole", reason="no base: this CI's events are unknown, so give --base")
    return None


def is_pull_request() -> bool:
    """Return whether this run is for a pull request, on any of the common CI services."""
    on_github = os.environ.get("GITHUB_EVENT_NAME", "").startswith("pull_request")
    return on_github or any(
        os.environ.get(name, "") not in ("", "false") for name in _PULL_REQUEST_VARIABLES
    )


def why_untrusted(event: Event | None) -> str | None:
    """Return why this event must not publish anything, or None if it may."""
    if is_pull_request() or (event and event.kind == "merge"):
        return "a pull request never publishes"
    if event and not event.trusted:
        return "only a push, a published release, a schedule or a manual run publishes"
    return None


def is_from_fork() -> bool:
    """Return whether this run is for a GitHub pull request from a fork."""
    # A deleted fork has no head repository, which also differs from the base's.
    request = _payload().get("pull_request") if is_pull_request() else None
    return bool(
        value_at(request, "head.repo.full_name") != value_at(request, "base.repo.full_name")
    )


def asked_run(schedules: Mapping[str, str]) -> str:
    """Return what a schedule or a manual run asks for, or a calling workflow: a `RunKind`."""
    if is_pull_request():
        return "all"
    if asked := _called_inputs().get("run"):
        if asked not in (known := get_args(RunKind)):
            raise ConfigError(f"the input run can't be {asked!r}. {suggest(str(asked), known)}")
        return str(asked)
    if os.environ.get("GITHUB_EVENT_NAME") == "schedule":
        return schedules.get(str(_payload().get("schedule")), "all")
    return manual_inputs().get("run") or os.environ.get("WHEELKILN_SCHEDULE") or "all"


def manual_inputs() -> dict[str, str]:
    """Return the values typed into the form of a manual run on GitHub, or a caller's inputs."""
    inputs = _called_inputs() or (
        _payload().get("inputs")
        if os.environ.get("GITHUB_EVENT_NAME") == "workflow_dispatch"
        else None
    )
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in (inputs or {}).items()
        if value is not None
    }


def _called_inputs() -> dict[str, Any]:
    """Return the inputs of a workflow that another one called. The event is then the caller's."""
    try:
        return dict(json.loads(os.environ.get("WHEELKILN_INPUTS") or "{}") or {})
    except (ValueError, TypeError):
        raise ConfigError("WHEELKILN_INPUTS must be ${{ toJSON(inputs) }}, or unset.") from None


def _payload() -> dict[str, Any]:
    """Return GitHub's JSON description of the event, or an empty one if it can't be read."""
    try:
        return dict(json.loads(Path(os.environ.get("GITHUB_EVENT_PATH", "")).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _from_github(name: str) -> Event:
    payload = _payload()

    def text(path: str, variable: str = "") -> str:
        return str(value_at(payload, path) or os.environ.get(variable, ""))

    if name.startswith("pull_request"):
        branch = text("pull_request.base.ref", "GITHUB_BASE_REF")
        draft = value_at(payload, "pull_request.draft") is True
        return Event("merge", branch, text("pull_request.base.sha"), draft=draft)
    if name == "merge_group":
        branch = text("merge_group.base_ref").removeprefix("refs/heads/")
        return Event("merge", branch, text("merge_group.base_sha"))
    ref = text("ref", "GITHUB_REF")
    tag = ref.removeprefix("refs/tags/") if ref.startswith("refs/tags/") else ""
    branch = "" if tag else ref.removeprefix("refs/heads/")
    if name == "release":
        is_published = text("action") in ("published", "released", "prereleased")
        trusted = is_published and not value_at(payload, "release.draft")
        return _full_run(name, "")._replace(tag=text("release.tag_name") or tag, trusted=trusted)
    if name != "push":
        return _full_run(name, branch)._replace(tag=tag)
    if tag:
        return Event("whole", reason=_TAG_REASON, tag=tag, trusted=not value_at(payload, "deleted"))
    return Event("push", branch, text("before"), text("repository.default_branch"))


def _from_gitlab() -> Event:
    def text(*names: str) -> str:
        return next(filter(None, (os.environ.get(f"CI_{name}") for name in names)), "")

    source = text("PIPELINE_SOURCE")
    if target := text(
        "MERGE_REQUEST_TARGET_BRANCH_NAME", "EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME"
    ):
        commit = text(
            "MERGE_REQUEST_TARGET_BRANCH_SHA",
            "MERGE_REQUEST_DIFF_BASE_SHA",
            "EXTERNAL_PULL_REQUEST_TARGET_BRANCH_SHA",
        )
        # Older GitLabs mark a draft only in its title.
        titled = _GITLAB_DRAFT.match(text("MERGE_REQUEST_TITLE"))
        draft = text("MERGE_REQUEST_DRAFT") == "true" or bool(titled)
        return Event("merge", target, commit, draft=draft)
    if tag := text("COMMIT_TAG"):
        return Event("whole", reason=_TAG_REASON, tag=tag)
    branch = text("COMMIT_BRANCH", "COMMIT_REF_NAME")
    if source != "push":
        return _full_run(source, branch)
    return Event("push", branch, text("COMMIT_BEFORE_SHA"), text("DEFAULT_BRANCH"))


def _full_run(name: str, branch: str) -> Event:
    """Return an event that runs every job."""
    reason = _FULL_RUN_REASONS.get(name, f"no base: the event {name!r} has none")
    return Event(
        "whole",
        branch,
        reason=reason,
        trusted=name in (*_FULL_RUN_REASONS, *_TRUSTED_GITLAB_SOURCES),
    )
