"""Plans the publish job: whether there is one, and which wheels it needs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.jobs.base import JobKind, PlanContext
from wheelkiln.jobs.selection import Selection
from wheelkiln.model.plan import Job, Placement, Skipped

from .release_plan import ReleasePlan, plan_release
from .tables import read_publishing

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext

    from .index_status import IndexStatus


class PublishKind(JobKind):
    """The one job that uploads a release, after the wheels and tests that it needs."""

    name = "publish"

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self._release: ReleasePlan | None = None

    def select(self, selection: Selection) -> None:
        context = self.context
        request, table = context.request, context.project.config.publish
        if self.is_asked_for and not table:
            raise ConfigError(f"pyproject.toml has no [{PUBLISH_TABLE}]. Add it; it may be empty.")
        if request.release.resume:
            if request.base or request.release.force or request.nightly:
                raise ConfigError("--resume sends a bundle as it is, so it takes only --dry-run.")
        elif table and (request.publish or not context.is_nightly):
            release = plan_release(context.project, request, context.change, context.fields)
            if release.is_due and self._is_released(release):
                context.is_released = True
                reason = f"{release.version} is on the index already"
                decision = release.decision._replace(action="unchanged", reason=reason)
                release = release._replace(decision=decision)
            self._release = release

    def _is_released(self, release: ReleasePlan) -> bool:
        """Return whether an earlier run has sent this version, so that no wheel need be built."""
        context = self.context
        if ticket := context.request.distribution.ticket:
            return ticket.released is True
        if context.is_offline or self.is_asked_for or not release.decision.is_unchanged:
            return False
        return self._status(release).is_released()

    def _status(self, release: ReleasePlan) -> "IndexStatus":
        """Return what asks the targets, outside any job."""
        # Late, since they import requests.
        from wheelkiln.jobs.job_context import JobContext
        from wheelkiln.report.terminal import Terminal
        from wheelkiln.system.log import Log

        from .index_status import impatient_status

        job_context = JobContext(self._job(release.name, ""), Log(), Terminal())
        return impatient_status(self.context.project, release, job_context)

    def require(self, selection: Selection) -> None:
        # `invoke publish` builds nothing: its wheels must be in the wheelhouse.
        if self._release and not self.is_asked_for:
            for wheel in self._release.needed:
                selection.require("wheel", wheel.name, "it is to be published")

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        if self.context.request.release.resume:
            name = read_publishing(self.context.project).wheels[0]
            return [self._job(name, "--resume was given")]
        release = self._release
        if not release or not (release.needed or self.is_asked_for):
            return []
        needed_ids = {wheel.id for wheel in release.needed}
        needed_ids |= {wheel.merge_id for wheel in release.needed if wheel.wheel.merge}
        adds_only = needed_ids and not release.is_due
        reason = "the named targets may lack some cells" if adds_only else release.decision.reason
        job = self._job(release.name, reason, release.version)
        job.needs = [other.id for other in earlier if (other.verifies or other.id) in needed_ids]
        job.conditional = release.decision.action != "release"
        return [job]

    def skipped(self, planned: Sequence[Job]) -> list[Skipped]:
        release = self._release
        if not release or release.needed or self.is_asked_for:
            return []
        reason = release.decision.reason
        if release.drift:
            reason += f", and no new cell can join it: {release.drift}"
        return [Skipped(self.name, release.name, reason, f"{release.name} release")]

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import run_publish

        yield partial(run_publish, run_context, self._release)

    def review(self, run_context: "RunContext", planned: Sequence[Job]) -> list[str]:
        """Warn if the targets lack the current version, unless the publish job sees to that."""
        context = self.context
        if context.only_kind or not context.project.config.publish:
            return []
        has_job = any(job.id == self.name for job in planned)
        if has_job and run_context.may_upload and not context.is_nightly:
            return []
        release = self._release
        if context.is_nightly or not release:
            request = msgspec.structs.replace(context.request, nightly=False)
            try:
                release = plan_release(context.project, request, context.change, context.fields)
            except WheelkilnError as error:
                return [f"whether a release is missing is unknown: {error}"]
        if not release.decision.is_release_ref or (release.decision.file and not release.is_due):
            return []
        warning = release.decision.warning or self._status(release).missing_release_warning()
        return [warning] if warning else []

    def _job(self, name: str, reason: str, version: str | None = None) -> Job:
        return Job(
            id=self.name,
            kind=self.name,
            name=name,
            cell={},
            needs=[],
            reason=reason,
            version=version,
            title=f"{name} release {version or ''}".strip(),
            # A nightly's wheels go out even if an unrelated job fails.
            placement=Placement(releases=True, waits_for_all=not self.context.is_nightly),
        )
