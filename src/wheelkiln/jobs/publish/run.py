"""Running the publish job: check everything, save the release, send it, and read it back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from wheelkiln.artifacts.bundle import Bundle, BundleTarget, open_bundle
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.results import Outcome
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import commit_of
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.files import OUTPUT_FOLDER

from . import rules
from .bundle_builder import BundleBuilder
from .index_status import IndexStatus
from .release_plan import ReleasePlan
from .selection import select
from .sending import Sender
from .settings import TargetSettings, read_publishing
from .targets.base import PublishTarget
from .upload import ConflictingFile


def run_publish(
    run_context: RunContext, release: ReleasePlan | None, job_context: JobContext
) -> Outcome:
    """Publish a release, or with no `release` send the bundle that `--resume` names."""
    if not run_context.may_upload:
        return Outcome("skipped", "outside CI, only `invoke publish` uploads")
    if release is None:
        return _resume(run_context, Path(run_context.request.release.resume or ""), job_context)
    releases = run_context.project.root / OUTPUT_FOLDER / "releases"
    releases.mkdir(parents=True, exist_ok=True)
    job_context.repeat = "invoke publish"
    if run_context.request.release.force:
        job_context.repeat += " --force"
    if run_context.request.nightly:
        job_context.repeat += " --nightly"
    with run_context.cache.locked(
        releases, lambda: job_context.enter("waiting for another publish")
    ):
        return _ReleaseRun(run_context, release, job_context, releases).run()


def _resume(run_context: RunContext, folder: Path, job_context: JobContext) -> Outcome:
    if barred := why_untrusted(read_event()):
        raise WheelkilnError(f"nothing may be published: {barred}.")
    return Sender(run_context, read_publishing(run_context.project), job_context).send(
        open_bundle(folder), folder
    )


class _ReleaseRun:
    def __init__(
        self,
        run_context: RunContext,
        release: ReleasePlan,
        job_context: JobContext,
        releases: Path,
    ) -> None:
        self._run_context = run_context
        self._release = release
        self._job_context = job_context
        self._releases = releases
        self._sender = Sender(run_context, release.publishing, job_context)
        self._commit = commit_of(run_context.project.root, "HEAD") or ""

    def run(self) -> Outcome:
        release, decision = self._release, self._release.decision
        if release.is_due and decision.version and not release.nightly:
            self._refuse_local_version(decision.version)
        status = IndexStatus(self._run_context, release, self._remote_of, self._job_context)
        reason = decision.reason
        if decision.action == "release":
            return self._send_release()
        if decision.action == "ask the index":
            if status.is_unfinished() or self._was_begun(self._folder("")):
                try:
                    return self._send_release()
                except ConflictingFile:
                    # The sdist goes last. What is lacking then was added to the matrix later.
                    if not status.has_sdist():
                        raise
            reason = f"{decision.version} is on the index already"
        additions = status.additions()
        if any(additions.values()):
            return self._send("-cells", additions)
        status.warn()
        return Outcome("skipped", f"nothing to publish: {reason}")

    def _remote_of(self, target: TargetSettings) -> PublishTarget:
        return self._sender.remote(target, self._release.version, self._commit, self._tag)

    @property
    def _tag(self) -> str:
        return "" if self._release.nightly else self._release.decision.tag

    def _refuse_local_version(self, version: Version) -> None:
        problem = rules.why_not_for_pypi(version)
        if problem and any(target.is_main for target in self._release.publishing.targets):
            raise WheelkilnError(problem)

    def _send_release(self) -> Outcome:
        release = self._release
        return self._send("", {t.name: release.cells_of(t) for t in release.publishing.targets})

    def _folder(self, suffix: str) -> Path:
        return self._releases / f"{self._release.version or 'wheels'}-{self._commit[:7]}{suffix}"

    def _was_begun(self, folder: Path) -> bool:
        return Sender.begun_marker(folder).exists()

    def _send(self, suffix: str, cells: dict[str, list[WheelTarget]]) -> Outcome:
        if self._release.decision.uncommitted:
            raise WheelkilnError(f"a release is due, but {self._release.decision.uncommitted}.")
        folder = self._folder(suffix)
        if self._was_begun(folder):
            # A rebuild may give other bytes than those that some target already holds.
            self._job_context.note(f"going on from {self._sender.shown_path(folder)}")
            return self._sender.send(open_bundle(folder), folder)
        with self._in_place_of(folder) as partial:
            bundle = self._assemble(partial, cells, adding=bool(suffix))
        return self._sender.send(bundle, folder)

    @contextmanager
    def _in_place_of(self, folder: Path) -> Iterator[Path]:
        partial = self._releases / ".partial"
        remove_tree(partial)
        partial.mkdir()
        try:
            yield partial
            remove_tree(folder)
            os.rename(partial, folder)
        finally:
            remove_tree(partial)

    def _assemble(
        self, folder: Path, cells: dict[str, list[WheelTarget]], *, adding: bool
    ) -> Bundle:
        release, wheelhouse, job_context = (
            self._release,
            self._run_context.wheelhouse,
            self._job_context,
        )
        released = release.publishing.released
        job_context.enter("checking the wheelhouse")
        entries = select(wheelhouse, release, [cell for some in cells.values() for cell in some])
        if self._run_context.project.config.tests:
            untested = [
                cell_title(e.name, e.cell)
                for e in entries.values()
                if e.name in released and not e.tested
            ]
            if untested:
                job_context.warn(f"`nox -s tests` has not run for {', '.join(untested)}")
        builder, bundle_targets = BundleBuilder(folder, self._run_context), {}
        for target in (t for t in release.publishing.targets if cells.get(t.name)):
            files = [
                builder.add_wheel(
                    target,
                    wheel,
                    entries[wheel.id],
                    optional=adding or wheel.name not in released,
                )
                for wheel in cells[target.name]
            ]
            # A nightly's sdist would build a wheel of another version.
            if target.table.sdist and not (adding or release.nightly):
                own_wheels = [
                    next(w for w in release.cells if w.name == name)
                    for name in target.wheels
                    if name in released
                ]
                files += [builder.add_sdist(wheel, job_context) for wheel in own_wheels]
            bundle_targets[target.name] = BundleTarget(
                self._remote_of(target).url, sorted(set(files))
            )
        files_made = list(builder.files.values())
        bundle = Bundle(release.version, self._commit, self._tag, files_made, bundle_targets)
        bundle.save(folder)
        return bundle
