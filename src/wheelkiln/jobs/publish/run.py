"""Runs the publish job: checks everything, saves the release, sends it, and reads it back."""

from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.results import Outcome
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import commit_of

from . import rules
from .bundle import open_bundle
from .bundle_builder import BundleBuilder, CellsByTarget
from .index_status import IndexStatus, impatient_status
from .release_plan import ReleasePlan
from .sdists import prepare_sdists
from .sending import (
    BEGUN_MARKER,
    RELEASES_FOLDER,
    ConflictingFile,
    begun_bundle,
    send_bundle,
    shown_path,
)
from .tables import read_publishing
from .targets.base import OutgoingRelease


def run_publish(
    run_context: RunContext, release: ReleasePlan | None, job_context: JobContext
) -> Outcome:
    """Publish a release, or with no `release` send the bundle that `--resume` names."""
    if not run_context.may_upload:
        return Outcome("skipped", "outside CI, only `invoke publish` uploads")
    if release is None:
        return _resume(run_context, Path(run_context.request.release.resume or ""), job_context)
    if run_context.request.release.part == "prepare":
        prepare_sdists(run_context, release, job_context)
        return Outcome("skipped", "the release job takes over from here", up_to_date=True)

    releases = run_context.project.root / RELEASES_FOLDER
    releases.mkdir(parents=True, exist_ok=True)
    job_context.repeat = "invoke publish"
    if run_context.request.release.force:
        job_context.repeat += " --force"
    if run_context.request.nightly:
        job_context.repeat += " --nightly"
    with run_context.cache.locked(
        releases, lambda: job_context.enter("waiting for another publish")
    ):
        return _ReleaseRun(run_context, release, job_context).run()


def _resume(run_context: RunContext, folder: Path, job_context: JobContext) -> Outcome:
    """Send what the targets lack of a saved bundle."""
    if barred := why_untrusted(read_event()):
        raise WheelkilnError(f"nothing may be published: {barred}.")
    project, bundle = run_context.project, open_bundle(folder)
    outgoing = OutgoingRelease(
        project, read_publishing(project), job_context, bundle.version, bundle.commit, bundle.tag
    )
    return send_bundle(outgoing, bundle, folder, is_dry_run=run_context.request.release.dry_run)


class _ReleaseRun:
    """One run of the publish job. It sends what is due, or fails."""

    def __init__(
        self, run_context: RunContext, release: ReleasePlan, job_context: JobContext
    ) -> None:
        self._run_context = run_context
        self._release = release
        self._job_context = job_context
        self._root = run_context.project.root

        commit = commit_of(self._root, "HEAD") or ""
        tag = "" if release.nightly else release.decision.tag
        self._outgoing = OutgoingRelease(
            run_context.project, release.publishing, job_context, release.version, commit, tag
        )
        self._status = IndexStatus(release, self._outgoing)

    def run(self) -> Outcome:
        release, decision = self._release, self._release.decision
        if release.is_due and not release.nightly:
            self._refuse_local_version()
        if decision.action == "release":
            return self._send_release()

        reason = decision.reason
        if decision.action == "ask the index" and self._status.targets:
            if outcome := self._send_if_unfinished():
                return outcome
            reason = f"{decision.version} is on the index already"

        outcome = Outcome("skipped", f"nothing to publish: {reason}")
        additions = self._status.additions()
        if any(additions.values()):
            outcome = self._send(additions, adding=True)
        elif release.drift:
            self._job_context.warn(f"no new cell can join {decision.version}: {release.drift}")

        # A version that comes from a tag can be sent only from that tag.
        if not (decision.file or why_untrusted(read_event())):
            status = impatient_status(self._run_context.project, release, self._job_context)
            if warning := status.missing_release_warning():
                self._job_context.warn(warning)
        return outcome

    def _send_if_unfinished(self) -> Outcome | None:
        """Send the release if the targets lack part of it. Return None if nothing is to be sent."""
        status = self._status
        was_begun = (self._folder(adding=False) / BEGUN_MARKER).exists()
        if not (status.is_unfinished() or was_begun):
            return None
        earlier = None if was_begun else begun_bundle(self._root, self._release.version)
        try:
            if earlier and any(map(status.has_version, status.targets)):
                self._job_context.note(f"going on from {shown_path(self._root, earlier)}")
                outcome = _resume(self._run_context, earlier, self._job_context)
                return None if outcome.up_to_date else outcome
            if not status.has_version(status.targets[-1]):
                self._refuse_lower_version()
            return self._send_release()
        except ConflictingFile:
            # The sdist is sent last. If it is there, the missing cells joined the matrix later.
            if status.has_sdist():
                return None
            raise

    def _refuse_local_version(self) -> None:
        version = self._release.decision.version
        problem = rules.why_not_for_pypi(version) if version else None
        if problem and any(target.is_main for target in self._release.publishing.targets):
            raise WheelkilnError(problem)

    def _refuse_lower_version(self) -> None:
        if self._run_context.request.release.force or self._release.nightly:
            return
        for target in self._status.targets:
            if problem := self._status.why_too_low(target):
                raise WheelkilnError(problem)

    def _send_release(self) -> Outcome:
        release = self._release
        cells = {target.name: release.cells_of(target) for target in release.publishing.targets}
        return self._send(cells, adding=False)

    def _folder(self, *, adding: bool) -> Path:
        """Return the folder of this commit's bundle."""
        name = f"{self._release.version or 'wheels'}-{self._outgoing.commit[:7]}"
        return self._root / RELEASES_FOLDER / (f"{name}-cells" if adding else name)

    def _send(self, cells: CellsByTarget, *, adding: bool) -> Outcome:
        """Bundle these cells and send them. With `adding`, they join an existing release."""
        if obstacle := self._release.decision.obstacle:
            raise WheelkilnError(f"a release is due, but {obstacle}.")
        folder = self._folder(adding=adding)
        if (folder / BEGUN_MARKER).exists():
            # A rebuild may give other bytes than those that some target already has.
            self._job_context.note(f"going on from {shown_path(self._root, folder)}")
            bundle = open_bundle(folder)
        else:
            builder = BundleBuilder(self._run_context, self._release, self._outgoing, folder)
            bundle = builder.build(cells, adding=adding)

        return send_bundle(
            self._outgoing,
            bundle,
            folder,
            is_dry_run=self._run_context.request.release.dry_run,
            last_check=None if adding else self._refuse_lower_version,
        )
