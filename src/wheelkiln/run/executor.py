"""Runs a plan's jobs on this machine. A failure blocks only the jobs that need the failed one."""

import time
import traceback
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from wheelkiln.errors import Cancelled, describe_error
from wheelkiln.jobs.job_context import JobContext, JobRunner, Postponed
from wheelkiln.model.plan import Job, Plan
from wheelkiln.model.results import FAILURES, JobRecord, JobResult, Outcome
from wheelkiln.report.files import new_log_folder, remove_reports, write_report, write_trace
from wheelkiln.report.github import report_to_github
from wheelkiln.report.junit import write_junit
from wheelkiln.report.markdown import summary_of
from wheelkiln.report.terminal import Terminal
from wheelkiln.system import process
from wheelkiln.system.files import write_bytes
from wheelkiln.system.log import Log, is_debugging

from .admission import Admission
from .history import History

_POLL_SECONDS = 0.2


@dataclass
class ExecutorOptions:
    """The settings of one `Executor`."""

    output: Path
    """The folder for logs and reports."""
    require_gpus: bool
    fail_fast: bool
    deadline: float | None
    """In `time.monotonic()`."""
    elsewhere: Mapping[str, JobRecord]
    """The records of jobs that ran on other machines."""


class Executor:
    """Starts each job in a thread once its needs are met, and writes the reports at the end."""

    def __init__(
        self, root: Path, plan: Plan, terminal: Terminal, history: History, options: ExecutorOptions
    ) -> None:
        self._root = root
        self._plan = plan
        self._terminal = terminal
        self._history = history
        self._options = options
        own = [job for job in plan.jobs if job.id not in options.elsewhere]
        demands = {job.id: job.placement.gpus for job in own if job.placement.gpus}
        self._admission = Admission(demands, options.require_gpus)
        logs = new_log_folder(options.output)
        self._unfinished = {job.id for job in own}
        self._job_contexts = [
            JobContext(job, Log(logs / f"{job.id}.log"), terminal, unfinished=self._unfinished)
            for job in own
        ]
        self._postponed_for: dict[str, str] = {}
        self._waiting = self._admission.in_order(self._job_contexts, history.read())
        self._running: dict[Future[Outcome], JobContext] = {}
        self._outcomes = {
            id: Outcome(record.status, record.detail, record.up_to_date)
            for id, record in options.elsewhere.items()
        }
        self._not_run = Outcome("blocked", "the run was interrupted")
        self.results: list[JobResult] = []

    def run(self, runner: JobRunner, started: float) -> bool:
        """Run the jobs and return whether none failed. An interrupted run is reported too."""
        try:
            with self._terminal:
                self._schedule(runner)
        finally:
            self._report(time.monotonic() - started)
        return all(record.is_ok for _, record in self.results)

    def _schedule(self, runner: JobRunner) -> None:
        with ThreadPoolExecutor(len(self._waiting) or 1) as pool:
            try:
                while (self._waiting or self._running) and not self._must_stop():
                    self._start_ready_jobs(pool, runner)
                    if not self._running and self._waiting:
                        time.sleep(_POLL_SECONDS)
                    for future in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
                        self._collect(future)
                    progress = [job_context.progress() for job_context in self._running.values()]
                    self._terminal.show(progress, len(self._waiting))
            except BaseException:
                self._stop(Outcome("failed", "interrupted; finished files are in the cache"))
                raise
            if self._is_late() and (self._waiting or self._running):
                self._not_run = Outcome("blocked", "the deadline came first")
                self._stop(Outcome("timeout", "stopped at the deadline; running it again resumes"))
            elif self._waiting or self._running:
                self._not_run = Outcome("blocked", "another job failed, and --fail-fast was given")
                self._stop(self._not_run)

    def _collect(self, future: Future[Outcome]) -> None:
        """Finish a job that has returned, or put a postponed one back among the waiting."""
        job_context = self._running.pop(future)
        try:
            self._finish(job_context, future.result())
        except Postponed as postponed:
            job_context.reservation.release()
            job_context.log.write(f"==> waiting for {postponed.job_id}")
            self._postponed_for[job_context.job.id] = postponed.job_id
            self._waiting.append(job_context)

    def _must_stop(self) -> bool:
        has_failed = any(outcome.status in FAILURES for outcome in self._outcomes.values())
        return self._is_late() or (self._options.fail_fast and has_failed)

    def _is_late(self) -> bool:
        return self._options.deadline is not None and time.monotonic() > self._options.deadline

    def _start_ready_jobs(self, pool: ThreadPoolExecutor, runner: JobRunner) -> None:
        for job_context in list(self._waiting):
            if self._postponed_for.get(job_context.job.id) in self._unfinished:
                continue
            is_ready = all(need in self._outcomes for need in self._prerequisites(job_context.job))
            if outcome := self._admission.refusal(job_context) or (
                is_ready and self._outcome_if_needs_unmet(job_context)
            ):
                self._finish(job_context, outcome)
            elif is_ready and self._admission.admit(job_context, self._running.values()):
                self._running[pool.submit(_run_job, runner, job_context)] = job_context
            else:
                continue
            self._waiting.remove(job_context)

    def _prerequisites(self, job: Job) -> list[str]:
        if not job.placement.waits_for_all:
            return job.needs
        return [*job.needs, *(other.id for other in self._plan.jobs if other is not job)]

    def _outcome_if_needs_unmet(self, job_context: JobContext) -> Outcome | None:
        for need in self._prerequisites(job_context.job):
            if self._outcomes[need].status not in ("passed", "skipped"):
                return Outcome("blocked", f"it needs {need}")
        for need in job_context.job.needs:
            outcome = self._outcomes[need]
            is_skipped = outcome.status == "skipped" and not outcome.up_to_date
            # A release runs all the same: it fails if it is due and lacks what was skipped.
            if is_skipped and not job_context.job.placement.releases:
                return Outcome("skipped", f"it needs {need}, which was skipped")
        return None

    def _stop(self, cut_short: Outcome) -> None:
        """End the running jobs. Each that had not finished gets the outcome `cut_short`."""
        with process.uninterrupted():
            process.cancel()
            wait(self._running)
            for future, job_context in self._running.items():
                self._finish(job_context, cut_short if future.exception() else future.result())

    def _finish(self, job_context: JobContext, outcome: Outcome) -> None:
        job_context.reservation.release()
        self._outcomes[job_context.job.id] = outcome
        self._unfinished.discard(job_context.job.id)
        job_context.log.write(f"==> {outcome.status}: {outcome.detail}")
        job_context.progress()
        self._terminal.finished(JobResult(job_context.job, job_context.record(self._root, outcome)))

    def _report(self, seconds: float) -> None:
        records = dict(self._options.elsewhere)
        for job_context in self._job_contexts:
            outcome = self._outcomes.get(job_context.job.id, self._not_run)
            records[job_context.job.id] = job_context.record(self._root, outcome)
        self.results = results = [JobResult(job, records[job.id]) for job in self._plan.jobs]
        # A script that failed early says little about how long it takes.
        timed = [r for _, r in results if r.status in ("passed", "timeout") and r.attempts]
        self._history.add({record.id: record.seconds / record.attempts for record in timed})
        try:
            self._write_reports()
        finally:
            # On a full disk, this is the only account of the run.
            self._terminal.close_with(results, seconds)
            report_to_github(self._root, results, self._plan.skipped)

    def _write_reports(self) -> None:
        output, results = self._options.output, self.results
        with process.uninterrupted():
            # Another run may have left its reports meanwhile, and a write may fail.
            remove_reports(output)
            write_report(output, results)
            write_junit(self._root, output, results)
            write_bytes(output / "summary.md", summary_of(results, self._plan.skipped))
            write_trace(output, {own.job.title: own.spans() for own in self._job_contexts})


def _run_job(runner: JobRunner, job_context: JobContext) -> Outcome:
    """Run one job, and turn any exception but an interruption into a failed outcome."""
    job_context.started = time.time()
    try:
        return runner(job_context)
    except (Cancelled, Postponed):
        raise
    except Exception as error:
        job_context.log.write(traceback.format_exc())
        if is_debugging():
            job_context.terminal.say(traceback.format_exc())
        return Outcome("failed", describe_error(error))
    finally:
        job_context.ended = time.time()
