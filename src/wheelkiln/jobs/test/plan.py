"""Plans the jobs that run the project's tests against each installed wheel."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from wheelkiln.config.schema import Config
from wheelkiln.config.wheels import choose_wheels
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.base import ASKED_FOR, JobKind, PlanContext
from wheelkiln.jobs.selection import Selection
from wheelkiln.model.plan import Job, Placement, Skipped
from wheelkiln.model.results import JobResult

from .suite import TESTS_TABLE, Suite, read_suite

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext


class WheelTestKind(JobKind):
    """A job for each planned wheel that `[tool.wheelkiln.tests]` covers."""

    name = "test"

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self._suite: Suite | None = None
        self._reason: str | None = None
        """Why the tests themselves are selected, whether or not their wheels are."""
        self._withheld: str | None = None

    def select(self, selection: Selection) -> None:
        project, change = self.context.project, self.context.change
        if self.is_asked_for:
            suite = read_suite(project)
            names = self.context.request.names or self._default_wheels(suite)
            if not names:
                raise ConfigError(
                    f"there is no wheel to test. Name one, or set {TESTS_TABLE}.wheels."
                )
            self._suite = suite._replace(wheels=choose_wheels(project, names, None))
        elif project.config.tests:
            self._suite = suite = read_suite(project)
            self._withheld = change.withholds(suite.settings.gpus)
            if not self._withheld:
                self._reason = change.touches(suite.table.paths) or change.edits(_settings)

    def require(self, selection: Selection) -> None:
        if self._suite and self.is_asked_for:
            for name in self._suite.wheels:
                selection.require("wheel", name, ASKED_FOR)
        elif self._suite and self._reason:
            for name in self._default_wheels(self._suite):
                selection.require("wheel", name, "its tests need it")

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        if not self._suite or self._withheld:
            return []
        tests = {wheel.id: self._job(self._suite, wheel) for wheel in self._tested_wheels(earlier)}
        jobs = list(tests.values())
        for merge in (job for job in earlier if job.kind == "merge"):
            held = (tests[id] for id in merge.needs if id in tests)
            jobs += [_of_merged_wheel(test, merge) for test in held if test.name == merge.name]
        return jobs

    def _job(self, suite: Suite, wheel: Job) -> Job:
        settings = suite.settings
        return Job(
            id="test" + wheel.id.removeprefix("wheel"),
            kind=self.name,
            name=wheel.name,
            cell=wheel.cell,
            # On a runner of their own, the tests must be sent the needed wheels too.
            needs=[wheel.id, *wheel.needs],
            reason=self._reason or wheel.reason,
            title=f"{wheel.title} tests",
            placement=Placement(
                settings.gpus, settings.longest, wheel.placement.platforms, portable=True
            ),
            verifies=wheel.id,
            wheel=wheel.id,
            on_demand=True,
        )

    def skipped(self, planned: Sequence[Job]) -> list[Skipped]:
        if not self._withheld:
            return []
        names = dict.fromkeys(job.name for job in self._tested_wheels(planned))
        return [Skipped(self.name, name, self._withheld, f"{name} tests") for name in names]

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import run_tests

        assert self._suite
        yield partial(run_tests, run_context, self._suite)

    def conclude(self, run_context: "RunContext", results: Sequence[JobResult]) -> None:
        from .run import record_failures_to_start

        assert self._suite
        record_failures_to_start(run_context, self._suite, results)

    def _default_wheels(self, suite: Suite) -> list[str]:
        return [name for name in suite.wheels if self.context.project.config.wheels[name].default]

    def _tested_wheels(self, jobs: Sequence[Job]) -> list[Job]:
        names = set(self._suite.wheels if self._suite else ())
        return [job for job in jobs if job.kind == "wheel" and job.name in names]


def _of_merged_wheel(test: Job, merge: Job) -> Job:
    """Return the job that runs a cell's tests against the merged wheel."""
    return msgspec.structs.replace(
        test,
        id=f"{test.id}-merged",
        needs=[*test.needs, merge.id],
        title=f"{test.title} of the merged wheel",
        placement=test.placement._replace(collects=True),
        verifies=merge.id,
    )


def _settings(config: Config) -> object:
    """Return the settings whose edit selects the tests."""
    return config.tests and msgspec.structs.replace(config.tests, paths=[])
