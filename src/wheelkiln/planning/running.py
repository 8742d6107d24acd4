"""Handing each planned job to its kind. Imports are late, since planning imports this too."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from wheelkiln.config.project import Project, parse_size
from wheelkiln.config.request import Request
from wheelkiln.model.plan import Job, Plan
from wheelkiln.repo.ci_event import read_event
from wheelkiln.report.files import FOLDER, new_log_folder
from wheelkiln.report.text import title

from .state import Work

if TYPE_CHECKING:
    from wheelkiln.buildenv.run_context import RunContext
    from wheelkiln.report.terminal import Terminal
    from wheelkiln.scheduler.job_context import JobContext, Outcome


def execute(session: str, project: Project, request: Request, work: Work) -> bool:
    from wheelkiln.distributed.exchange import ResultExchange
    from wheelkiln.report.terminal import Terminal

    terminal, started = Terminal(), time.monotonic()
    _announce(work.plan, terminal)
    with _run_context(project, request) as run_context:
        here = _Here(run_context, work, terminal, started)
        if request.executor == "slurm":
            return _through_slurm(session, run_context, work, terminal, here)
        if not (request.gather or request.ticket):
            return here.run({})
        common = Path(request.common_folder) if request.common_folder else None
        handover = ResultExchange(run_context, request.ticket, common)
        jobs = work.plan.jobs
        if request.gather:
            return here.run(handover.take(job for job in jobs if job.kind != "publish"))
        work.plan.jobs = [job for job in jobs if job.id in request.job]
        needed = {need for job in work.plan.jobs for need in job.needs}.difference(request.job)
        elsewhere = handover.take(job for job in jobs if job.id in needed)
        try:
            # The runs on a common disk would overwrite each other's reports.
            return here.run(elsewhere, handover.outgoing if common else None)
        finally:
            handover.give(work.records or [])


def _through_slurm(
    session: str, run_context: "RunContext", work: Work, terminal: "Terminal", here: "_Here"
) -> bool:
    from wheelkiln.distributed.exchange import ResultExchange
    from wheelkiln.distributed.slurm import Slurm, WorkerTask

    root, ticket = run_context.project.root, work.ticket()
    folder = new_log_folder(root / FOLDER)
    request = msgspec.structs.replace(
        run_context.request, executor="local", ticket=ticket, common_folder=str(folder), replay=None
    )
    work.describe_needs()
    slurm, interruption = Slurm(run_context.project, work.plan, folder, terminal), None
    try:
        slurm.run(WorkerTask(session, str(root), request))
    except KeyboardInterrupt as error:
        interruption = error
    sent = (job for job in work.plan.jobs if job.kind != "publish")
    work.uploads &= interruption is None
    succeeded = here.run(ResultExchange(run_context, ticket, folder).take(sent, slurm.why_missing))
    if interruption:
        raise interruption
    return succeeded


def _announce(plan: Plan, terminal: "Terminal") -> None:
    for warning in plan.warnings:
        terminal.warn(warning)
    for skipped in plan.to_json()["skipped"]:
        if "cell" in skipped:
            terminal.warn(f"{title(skipped)} is dropped: {skipped['reason']}")
        elif skipped["kind"] != "wheel":
            terminal.say(f"{title(skipped)} is not run: {skipped['reason']}")
    chosen = [job for job in plan.jobs if job.kind == "example"]
    for reason in dict.fromkeys(job.reason for job in chosen):
        terminal.say(f"{reason}: {', '.join(j.name for j in chosen if j.reason == reason)}")


class _Here:
    """Runs the jobs that no other machine has run, and reports on all."""

    def __init__(
        self, run_context: "RunContext", work: Work, terminal: "Terminal", started: float
    ) -> None:
        self._run_context = run_context
        self._work = work
        self._terminal = terminal
        self._started = started

    def run(self, elsewhere: dict[str, dict[str, Any]], output: Path | None = None) -> bool:
        from wheelkiln.scheduler.executor import Executor, ExecutorOptions
        from wheelkiln.scheduler.history import History
        from wheelkiln.system.hashing import make_key

        run_context, work = self._run_context, self._work
        root, request = run_context.project.root, run_context.request
        builds_wheels = any(job.kind == "wheel" for job in work.plan.jobs)
        if builds_wheels:
            run_context.wheelhouse.read()
        choices = (request.require_gpus, request.ticket and request.ticket.require_gpus)
        options = ExecutorOptions(
            output or root / FOLDER,
            next((choice for choice in choices if isinstance(choice, bool)), bool(read_event())),
            request.fail_fast,
            self._started + request.deadline if request.deadline else None,
            elsewhere,
        )
        history = History(run_context.cache.times / f"{make_key(str(root))[:16]}.json")
        executor = Executor(root, work.plan, self._terminal, history, options)
        try:
            return executor.run(self._dispatcher(), self._started)
        finally:
            work.records = executor.records
            for name in run_context.wheelhouse.reconcile() if builds_wheels else []:
                self._terminal.warn(
                    f"wheelhouse/{name} is not in the manifest: no check vouches for it"
                )

    def _dispatcher(self) -> Callable[["JobContext"], "Outcome"]:
        from wheelkiln.buildenv.dev_environment import DevEnvironments
        from wheelkiln.jobs.image.run import ImageJobs
        from wheelkiln.jobs.wheel.run import WheelJobs
        from wheelkiln.scheduler.job_context import Outcome

        run_context, work = self._run_context, self._work
        wheels = WheelJobs(run_context, work.targets, self._terminal.warn, work.facts.pins)
        images = ImageJobs(run_context, work.facts, pushes=work.pushes, nightly=work.is_nightly)
        places = DevEnvironments(run_context)

        def run(job_context: "JobContext") -> Outcome:
            job = job_context.job
            if job.kind == "example":
                from wheelkiln.jobs.example.run import run_example

                return run_example(run_context, places, work.examples[job.id], job_context)
            if job.kind == "ext" and work.extension:
                from wheelkiln.jobs.ext.run import run_ext

                return run_ext(run_context, places, work.extension, job_context)
            if job.kind == "image":
                return images.run(work.images[job.id], job_context)
            if job.kind == "test" and job.tags:
                return images.test(work.images[job.needs[0]], job_context)
            if job.kind == "test" and work.suite:
                from wheelkiln.jobs.test.run import run_tests

                return run_tests(run_context, work.suite, job_context)
            if job.kind == "publish":
                if not work.uploads:
                    return Outcome("skipped", "outside CI, only `invoke publish` uploads")
                from wheelkiln.jobs.publish.run import resume, run_publish

                if work.intent:
                    return run_publish(run_context, work.intent, wheels.build_sdist, job_context)
                return resume(run_context, Path(run_context.request.resume or ""), job_context)
            return wheels.run(job_context)

        return run


def shell(project: Project, request: Request, work: Work, job: Job, command: str | None) -> int:
    from wheelkiln.jobs.wheel.run import WheelJobs
    from wheelkiln.report.terminal import Terminal
    from wheelkiln.scheduler.job_context import JobContext
    from wheelkiln.system.log import Log

    terminal = Terminal(stderr=True)
    log = Log(new_log_folder(project.root / FOLDER) / "shell.log")
    cell = title({"name": job.name, "cell": job.cell})
    terminal.say(f"setting up {cell}, on a copy of the source that is removed on exit")
    with _run_context(project, request) as run_context:
        wheels = WheelJobs(run_context, work.targets, terminal.warn, {})
        return wheels.open_shell(JobContext(job, log, terminal), command)


@contextmanager
def _run_context(project: Project, request: Request) -> Iterator["RunContext"]:
    from wheelkiln.artifacts.wheelhouse import Wheelhouse
    from wheelkiln.buildenv.run_context import RunContext
    from wheelkiln.runtime.engines import RuntimeChooser
    from wheelkiln.runtime.indexes import read_indexes
    from wheelkiln.system import process
    from wheelkiln.system.cache_dir import Cache, remove_tree

    cache, chooser = Cache(), RuntimeChooser(request.runtime or project.config.runtime)
    folder = cache.work / f"wheelkiln-run-{os.urandom(6).hex()}"
    wheelhouse = Wheelhouse(project.root)
    with cache.in_use(), cache.locked(folder):
        folder.mkdir()
        try:
            with process.supervision():
                yield RunContext(
                    project, request, cache, read_indexes(), chooser, wheelhouse, folder
                )
        finally:
            remove_tree(folder)
            cache.prune(parse_size(project.config.cache.max_size, "max-size"))
