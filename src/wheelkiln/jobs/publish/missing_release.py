"""Asks the targets for the current version, in a run that may have nothing to send."""

import shlex
from contextlib import suppress

import msgspec

from wheelkiln.config.project import Project
from wheelkiln.errors import WheelkilnError, describe_error
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.repo.version_file import tagged_versions

from .drift import released_commit
from .index_status import IndexStatus
from .release_plan import ReleasePlan
from .sending import Sender, begun_bundle, shown_path
from .targets.base import ReleaseIdentity

_REQUEST_SECONDS = 20


def _impatient_status(
    project: Project, release: ReleasePlan, job_context: JobContext
) -> IndexStatus:
    """Return the targets' status. One that is down must not hold this run up for long."""
    publishing = release.publishing
    impatient = publishing._replace(
        table=msgspec.structs.replace(publishing.table, retries=0),
        timeout=min(publishing.timeout, _REQUEST_SECONDS),
    )
    sender = Sender(project, impatient, ReleaseIdentity(release.version, "", ""), job_context)
    return IndexStatus(project, release, sender.connect)


def is_released(project: Project, release: ReleasePlan, job_context: JobContext) -> bool:
    """Return whether the targets can be seen to have the whole release."""
    status = _impatient_status(project, release, job_context)
    with suppress(WheelkilnError, OSError):
        return bool(status.targets) and not status.is_unfinished()
    return False


def missing_release_warning(
    run_context: RunContext, release: ReleasePlan, job_context: JobContext
) -> str | None:
    """Return what the targets lack and how to send it, or None if the release is complete.

    This is for a run that can't send it: a nightly, one on a laptop, or one after a version's tag.
    """
    version = release.decision.version
    if not version:
        return None
    status = _impatient_status(run_context.project, release, job_context)
    try:
        return _describe_missing(run_context, release, status) if status.targets else None
    except (WheelkilnError, OSError) as error:
        name = status.targets[-1].name
        return (
            f"whether {version} is on {name} is unknown: {describe_error(error)}\n"
            f"If it is missing, {_how_to_send(run_context, release)}"
        )


def _describe_missing(
    run_context: RunContext, release: ReleasePlan, status: IndexStatus
) -> str | None:
    if not status.is_unfinished():
        return None
    version, last = release.decision.version, status.targets[-1]
    lacking: list[str] = []
    having: list[str] = []
    for target in status.targets[:-1]:
        # A run that sends nothing often has no credentials for a private target.
        with suppress(WheelkilnError):
            (having if status.has_version(target) else lacking).append(target.name)
    if not status.has_version(last):
        lacking.append(last.name)
        if too_low := status.why_too_low(last):
            return f"{version} is missing from {', '.join(lacking)}: {too_low}"
    elif parts := status.missing_parts(last):
        return (
            f"{version} is incomplete on {last.name}, which lacks {', '.join(parts)}; "
            f"{_how_to_resume(run_context, release)}"
        )
    if not lacking:
        return None
    # A new build might have other bytes than the files that an earlier target has.
    advise = _how_to_resume if having else _how_to_send
    return f"{version} is missing from {', '.join(lacking)}; {advise(run_context, release)}"


def _how_to_send(run_context: RunContext, release: ReleasePlan) -> str:
    project, decision = run_context.project, release.decision
    build = shlex.join(["nox", "-s", "wheels", "--", *release.publishing.wheels])
    steps = [f"`{build}`", "then `invoke publish --force`"]
    if not decision.file and decision.version not in tagged_versions(project.root, "HEAD"):
        # The version comes from a tag, so only that commit builds it.
        tag = released_commit(project.root, None, decision.version) or "TAG"
        steps.insert(0, f"`{shlex.join(['git', 'checkout', tag])}`")
    return f"to send it, run {', '.join(steps)}"


def _how_to_resume(run_context: RunContext, release: ReleasePlan) -> str:
    root = run_context.project.root
    if folder := begun_bundle(root, release.version):
        return f"`invoke publish --resume {shlex.quote(shown_path(root, folder))}` finishes it"
    return (
        "`invoke publish --resume BUNDLE` finishes it, with the folder that the failed run left "
        f"in .wheelkiln/releases/. If that is lost, {_how_to_send(run_context, release)}"
    )
