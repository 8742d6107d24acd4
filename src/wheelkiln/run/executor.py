"""Runs a plan's jobs on this machine. A failure blocks only the jobs that need the failed one."""

import sysconfig
import time
import traceback
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelkiln.errors import Cancelled, WheelkilnError, describe_error
from wheelkiln.jobs.job_context import JobContext, JobRunner, Postponed
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.plan import Job
from wheelkiln.model.results import FAILURES, JobRecord, JobResult, Outcome
from wheelkiln.report.files import new_log_folder
from wheelkiln.system import process
from wheelkiln.system.log import Log, is_debugging

from .admission import Admission
from .planning.planner import PlannedRun

_POLL_SECONDS = 0.2


@dataclass
class LocalPart:
    """The jobs that this machine reports on. It runs those that have no record yet."""

    jobs: list[Job]
    output: Path
    """The folder for logs and reports."""
    records: dict[str, JobRecord] = field(default_factory=dict)
    """The record of each job that has ended, here or on another machine, by its id."""
    spans: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The phases and compiler steps of each job that ran here, by its title."""

    @property
    def results(self) -> list[JobResult]:
        return [JobResult(job, self.records[job.id]) for job in self.jobs if job.id in self.records]


@contextmanager
def open_runners(
    planned: PlannedRun, part: LocalPart, run_context: RunContext
) -> Iterator[dict[str, JobRunner]]:
    """Yield the function that runs each job, by its id. Then show each kind its jobs' results."""
    owners = planned.owners
    kinds = dict.fromkeys(owners[job.id] for job in part.jobs)
    with ExitStack() as stack:
        runners = {kind: stack.enter_context(kind.runner(run_context)) for kind in kinds}
        try:
            yield {job.id: runners[owners[job.id]] for job in part.jobs}
        finally:
            for kind in kinds:
                kind.conclude(run_context, [r for r in part.results if owners[r.job.id] is kind])


class Executor:
    """Starts each job in a thread once its needs are met, and gives `part` each job's record."""

    def __init__(
        self,
        part: LocalPart,
        runners: Mapping[str, JobRunner],
        run_context: RunContext,
        started: float,
    ) -> None:
        self._part = part
        self._runners = runners
        self._root = run_context.project.root
        self._terminal = run_context.terminal
        self._options = run_context.request.run
        self._started = started

        own = [job for job in part.jobs if job.id not in part.records]
        logs = new_log_folder(part.output)
        self._admission = Admission(own, run_context)
        self._unfinished = {job.id for job in own}
        self._waiting: list[JobContext] = []
        for job in self._admission.in_order(own):
            log = Log(logs / f"{job.id}.log")
            self._waiting.append(JobContext(job, log, self._terminal, unfinished=self._unfinished))
        self._running: dict[Future[Outcome], JobContext] = {}
        self._postponed_for: dict[str, str] = {}

    def run(self) -> None:
        """Run the jobs. However the run ends, each of them then has a record."""
        # Load sysconfig's variables before any job starts. Before Python 3.12, a thread gets None
        # for them while another thread is loading them:
        # https://github.com/python/cpython/issues/92452
        sysconfig.get_config_vars()

        # Unless the loop ends by itself, the run was interrupted.
        cut_short = Outcome("failed", "interrupted; finished files are in the cache")
        not_run = Outcome("blocked", "the run was interrupted")
        with self._terminal, ThreadPoolExecutor(len(self._waiting) or 1) as pool:
            try:
                while (self._waiting or self._running) and not self._must_stop():
                    self._start_ready_jobs(pool)
                    self._collect_ended_jobs()

                if self._is_late():
                    detail = "stopped at the deadline; running it again resumes"
                    cut_short = Outcome("timeout", detail)
                    not_run = Outcome("blocked", "the deadline came first")
                else:
                    not_run = Outcome("blocked", "another job failed, and --fail-fast was given")
                    cut_short = not_run
            finally:
                self._stop(cut_short, not_run)
                self._admission.save_times(self._part.records.values())

    def _must_stop(self) -> bool:
        has_failed = any(record.status in FAILURES for record in self._part.records.values())
        return self._is_late() or (self._options.fail_fast and has_failed)

    def _is_late(self) -> bool:
        deadline = self._options.deadline
        return time.monotonic() - self._started > deadline if deadline else False

    def _start_ready_jobs(self, pool: ThreadPoolExecutor) -> None:
        for job_context in list(self._waiting):
            job = job_context.job
            if self._postponed_for.get(job.id) in self._unfinished:
                continue

            is_ready = all(need in self._part.records for need in self._prerequisites(job))
            if outcome := self._admission.refusal(job) or (is_ready and self._unmet_need(job)):
                self._finish(job_context, outcome)
            elif is_ready and self._admission.admit(job_context, self._running.values()):
                future = pool.submit(_run_job, self._runners[job.id], job_context)
                self._running[future] = job_context
            else:
                continue
            self._waiting.remove(job_context)

    def _collect_ended_jobs(self) -> None:
        """Wait a moment for jobs to end, and show the progress. A postponed job waits again."""
        if self._waiting and not self._running:
            time.sleep(_POLL_SECONDS)

        for future in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
            job_context = self._running[future]
            try:
                self._finish(job_context, future.result())
            except Postponed as postponed:
                job_context.reservation.release()
                job_context.log.write(f"==> waiting for {postponed.job_id}")
                self._postponed_for[job_context.job.id] = postponed.job_id
                self._waiting.append(job_context)
            del self._running[future]

        progress = [job_context.progress() for job_context in self._running.values()]
        self._terminal.show(progress, len(self._waiting))

    def _prerequisites(self, job: Job) -> list[str]:
        if not job.placement.waits_for_all:
            return job.needs
        return [*job.needs, *(other.id for other in self._part.jobs if other is not job)]

    def _unmet_need(self, job: Job) -> Outcome | None:
        """Return the outcome of a job that can't run because of another job, or else None."""
        records = self._part.records
        for need in self._prerequisites(job):
            if not records[need].is_ok:
                return Outcome("blocked", f"it needs {need}")

        for need in job.needs:
            is_skipped = records[need].status == "skipped" and not records[need].up_to_date
            # A release runs all the same: it fails if it is due and lacks what was skipped.
            if is_skipped and not job.placement.releases:
                return Outcome("skipped", f"it needs {need}, which was skipped")
        return None

    def _stop(self, cut_short: Outcome, not_run: Outcome) -> None:
        """End the jobs that are left, each with the outcome for a running or a waiting job."""
        if not (self._waiting or self._running):
            return
        with process.uninterrupted():
            process.cancel()
            wait(self._running)
            for job_context in self._waiting:
                self._record(job_context, not_run)
            for future, job_context in self._running.items():
                self._finish(job_context, cut_short if future.exception() else future.result())

    def _finish(self, job_context: JobContext, outcome: Outcome) -> None:
        job_context.reservation.release()
        job_context.log.write(f"==> {outcome.status}: {outcome.detail}")
        job_context.progress()
        self._terminal.finished(JobResult(job_context.job, self._record(job_context, outcome)))

    def _record(self, job_context: JobContext, outcome: Outcome) -> JobRecord:
        job = job_context.job
        self._unfinished.discard(job.id)
        self._part.spans[job.title] = job_context.spans()
        self._part.records[job.id] = record = job_context.record(self._root, outcome)
        return record


def _run_job(runner: JobRunner, job_context: JobContext) -> Outcome:
    """Run one job, and turn any exception but an interruption into a failed outcome."""
    job_context.started = time.time()
    try:
        return runner(job_context)
    except (Cancelled, Postponed):
        raise
    except Exception as error:
        # CI prints the end of a failed job's log, where a traceback would bury the cause.
        if is_debugging() or not isinstance(error, WheelkilnError):
            job_context.log.write(traceback.format_exc())
        if is_debugging():
            job_context.terminal.say(traceback.format_exc())
        return Outcome("failed", describe_error(error))
    finally:
        job_context.ended = time.time()
