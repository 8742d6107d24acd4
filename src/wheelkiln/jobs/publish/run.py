"""Runs the publish job: checks everything, saves the release, sends it, and reads it back."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import this_platform
from wheelkiln.model.results import Outcome
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import commit_of
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.wheels.filenames import identify_own
from wheelkiln.wheels.gate import require_shippable
from wheelkiln.wheels.manifest import ManifestEntry

from . import rules
from .bundle import Bundle, BundleTarget, open_bundle
from .bundle_builder import BundleBuilder
from .index_status import IndexStatus
from .missing_release import missing_release_warning
from .release_plan import ReleasePlan
from .sdists import prepare_sdists, sdist_cells
from .selection import select
from .sending import BEGUN_MARKER, RELEASES_FOLDER, Sender, begun_bundle, shown_path
from .settings import PublishSettings, TargetSettings
from .tables import read_publishing
from .targets.base import ReleaseIdentity
from .upload import ConflictingFile

CellsByTarget = Mapping[str, list[WheelTarget]]


def run_publish(
    run_context: RunContext,
    release: ReleasePlan | None,
    job_context: JobContext,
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
    publishing, bundle = read_publishing(run_context.project), open_bundle(folder)
    identity = ReleaseIdentity(bundle.version, bundle.commit, bundle.tag)
    return _sender(run_context, publishing, identity, job_context).send(bundle, folder)


def _sender(
    run_context: RunContext,
    publishing: PublishSettings,
    identity: ReleaseIdentity,
    job_context: JobContext,
) -> Sender:
    is_dry_run = run_context.request.release.dry_run
    return Sender(run_context.project, publishing, identity, job_context, is_dry_run=is_dry_run)


class _ReleaseRun:
    """One run of the publish job. It sends what is due, or fails."""

    def __init__(
        self,
        run_context: RunContext,
        release: ReleasePlan,
        job_context: JobContext,
    ) -> None:
        self._run_context = run_context
        self._release = release
        self._job_context = job_context
        self._root = run_context.project.root
        tag = "" if release.nightly else release.decision.tag
        self._identity = ReleaseIdentity(release.version, commit_of(self._root, "HEAD") or "", tag)
        self._sender = _sender(run_context, release.publishing, self._identity, job_context)
        self._status = IndexStatus(run_context.project, release, self._sender.connect)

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
        if not (decision.file or why_untrusted(read_event())) and (
            warning := missing_release_warning(self._run_context, release, self._job_context)
        ):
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
        name = f"{self._release.version or 'wheels'}-{self._identity.commit[:7]}"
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
            with _replacing_folder(folder) as partial:
                bundle = self._build_bundle(partial, cells, adding=adding)
        return self._sender.send(bundle, folder, None if adding else self._refuse_lower_version)

    def _find_wheels(self, wheels: list[WheelTarget]) -> dict[str, ManifestEntry]:
        """Return each wheel's checked manifest entry. Raise if it was skipped, or is refused."""
        run_context = self._run_context
        skipped_ids = set(self._job_context.job.needs).difference(run_context.wheels)
        if skipped := dict.fromkeys(wheel.title for wheel in wheels if wheel.id in skipped_ids):
            raise WheelkilnError(
                f"a release is due, but it needs {', '.join(skipped)}, which this run skipped. "
                f"This machine builds only for {this_platform()}: use a runner for each platform "
                "(`invoke init --ci github`), or take that platform out of the matrix."
            )
        entries = select(run_context.project, run_context.wheelhouse, self._release, wheels)
        # The cells of a merged wheel are in no bundle, so sending it would not ask about them.
        folder = run_context.wheelhouse.folder
        require_shippable(run_context.project, [(folder / e.file, e) for e in entries.values()])
        return entries

    def _check_variants(self, target: TargetSettings, files: list[str]) -> None:
        """Refuse to have installers choose among a package's variants."""
        if target.table.github_release:
            return
        versions = {identify_own(file)[:2] for file in files}
        for project, count in Counter(project for project, _ in versions).items():
            if count > 1:
                problem = (
                    f"{target.name} gets {count} variants of {project} in one list. Installers "
                    "take the highest, and replace the user's framework to fit it. Give the "
                    "wheel merge = true, or serve the variants apart, with `invoke index`."
                )
                self._run_context.accept("several-variants", problem, self._job_context)

    def _build_bundle(self, folder: Path, cells: CellsByTarget, *, adding: bool) -> Bundle:
        release, released = self._release, self._release.publishing.released
        self._job_context.enter("checking the wheelhouse")
        entries = self._find_wheels([wheel for wheels in cells.values() for wheel in wheels])
        builder, bundle_targets = BundleBuilder(folder, self._run_context), {}
        for target in (t for t in release.publishing.targets if cells.get(t.name)):
            files = [
                builder.add_wheel(target, entries[id], optional=adding or name not in released)
                for id, name in _jobs_for(target, cells[target.name]).items()
            ]
            self._check_variants(target, files)
            for wheel in [] if adding else sdist_cells(release, target):
                files.append(builder.add_sdist(wheel, self._job_context))
            url = self._sender.connect(target).url
            bundle_targets[target.name] = BundleTarget(url, sorted(set(files)))
        version, commit, tag = self._identity
        bundle = Bundle(version, commit, tag, list(builder.files.values()), bundle_targets)
        bundle.save(folder)
        return bundle


def _jobs_for(target: TargetSettings, wheels: list[WheelTarget]) -> dict[str, str]:
    """Return the ids of the jobs whose files a target gets, each with its wheel's name."""
    return {w.merge_id if target.takes_merged(w.wheel) else w.id: w.name for w in wheels}


@contextmanager
def _replacing_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, and then rename it to `folder`."""
    partial = folder.with_name(".partial")
    remove_tree(partial)
    partial.mkdir()
    try:
        yield partial
        remove_tree(folder)
        os.rename(partial, folder)
    finally:
        remove_tree(partial)
