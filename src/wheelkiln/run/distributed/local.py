"""Runs this machine's part of a plan, handing each job to its kind."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec

from wheelkiln.config.request import Request
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.plan import Plan, Skipped
from wheelkiln.model.results import JobRecord, JobResult, Outcome
from wheelkiln.repo.ci_event import read_event
from wheelkiln.report.github import annotate_warning
from wheelkiln.run.executor import Executor, ExecutorOptions
from wheelkiln.run.history import History
from wheelkiln.run.planning.planner import PlannedRun
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.hashing import make_key
from wheelkiln.system.log import redact


class LocalRun:
    """Runs the jobs that no other machine has run, and reports on all of them."""

    def __init__(self, planned: PlannedRun, run_context: RunContext) -> None:
        self._planned = planned
        self._run_context = run_context
        self._started = time.monotonic()
        self.results: list[JobResult] | None = None
        """Set once the jobs have run, even if they were interrupted."""

    def announce(self) -> None:
        """Print the plan's warnings, what is not run, and why jobs were selected."""
        plan, terminal = self._planned.plan, self._run_context.terminal
        for warning in plan.warnings:
            terminal.warn(warning)
        for skipped in plan.skipped:
            if skipped.cell is not None:
                terminal.warn(f"{skipped.title} is dropped: {skipped.reason}")
            elif not skipped.quiet:
                terminal.say(f"{skipped.title} is not run: {skipped.reason}")
        names_by_reason: dict[str, list[str]] = {}
        for job in plan.jobs:
            if self._planned.owners[job.id].announces_reasons:
                names_by_reason.setdefault(job.reason, []).append(job.name)
        for reason, names in names_by_reason.items():
            terminal.say(f"{reason}: {', '.join(names)}")

    def run(
        self, plan: Plan, elsewhere: Mapping[str, JobRecord] = {}, output: Path | None = None
    ) -> bool:
        """Run the plan's jobs but those in `elsewhere`. Return whether no job failed."""
        run_context, owners = self._run_context, self._planned.owners
        root, request = run_context.project.root, run_context.request
        deadline = request.run.deadline
        options = ExecutorOptions(
            output or root / OUTPUT_FOLDER,
            _requires_gpus(request),
            request.run.fail_fast,
            self._started + deadline if deadline else None,
            elsewhere,
        )
        history = History(run_context.cache.times / f"{make_key(str(root))[:16]}.json")
        warnings = self._review(plan)
        # The summary lists what was skipped, so a warning about undone work goes there too.
        undone = [Skipped(kind, kind, text, f"{kind} warning") for kind, text in warnings]
        plan = msgspec.structs.replace(plan, skipped=[*undone, *plan.skipped])
        with ExitStack() as stack:
            kinds = dict.fromkeys(owners[job.id] for job in plan.jobs)
            runners = {kind: stack.enter_context(kind.runner(run_context)) for kind in kinds}

            def run_job(job_context: JobContext) -> Outcome:
                return runners[owners[job_context.job.id]](job_context)

            executor = Executor(root, plan, run_context.terminal, history, options)
            try:
                return executor.run(run_job, self._started)
            finally:
                self.results = executor.results
                for kind in kinds:
                    kind.conclude(
                        run_context, [r for r in self.results if owners[r.job.id] is kind]
                    )
                for name, text in warnings:
                    run_context.terminal.warn(text)
                    annotate_warning(name, text)

    def _review(self, plan: Plan) -> list[tuple[str, str]]:
        """Return each warning about undone work, with its kind. One runner of many has none."""
        distribution = self._run_context.request.distribution
        if distribution.job or distribution.shard:
            return []
        return [
            (name, redact(warning))
            for name, kind in self._planned.kinds.items()
            for warning in kind.review(self._run_context, plan.jobs)
        ]


def _requires_gpus(request: Request) -> bool:
    """Return whether too few GPUs fail a job: as the flag or the ticket says, else only in CI."""
    ticket = request.distribution.ticket
    if request.run.require_gpus is not None:
        return request.run.require_gpus
    if ticket and ticket.require_gpus is not None:
        return ticket.require_gpus
    return read_event() is not None
