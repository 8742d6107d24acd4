"""Handing each planned job to its kind. Imports are late, since planning imports this too."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from .changes.events import read_event
from .config.project import Project, parse_size
from .config.request import Request
from .engine.plan import Job, Plan
from .report.files import FOLDER, new_log_folder
from .report.text import title
from .work import Work

if TYPE_CHECKING:
    from .engine.activity import Activity, Outcome
    from .report.terminal import Terminal
    from .workspace.shared import Shared


def execute(session: str, project: Project, request: Request, work: Work) -> bool:
    from .fanout.handover import Handover
    from .report.terminal import Terminal

    terminal, started = Terminal(), time.monotonic()
    _announce(work.plan, terminal)
    with _shared(project, request) as shared:
        here = _Here(shared, work, terminal, started)
        if request.executor == "slurm":
            return _through_slurm(session, shared, work, terminal, here)
        if not (request.gather or request.ticket):
            return here.run({})
        common = Path(request.common_folder) if request.common_folder else None
        handover = Handover(shared, request.ticket, common)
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
    session: str, shared: "Shared", work: Work, terminal: "Terminal", here: "_Here"
) -> bool:
    from .fanout.handover import Handover
    from .fanout.slurm import Order, Slurm

    root, ticket = shared.project.root, work.ticket()
    folder = new_log_folder(root / FOLDER)
    request = msgspec.structs.replace(
        shared.request, executor="local", ticket=ticket, common_folder=str(folder), replay=None
    )
    work.describe_needs()
    slurm, interruption = Slurm(shared.project, work.plan, folder, terminal), None
    try:
        slurm.run(Order(session, str(root), request))
    except KeyboardInterrupt as error:
        interruption = error
    sent = (job for job in work.plan.jobs if job.kind != "publish")
    work.uploads &= interruption is None
    succeeded = here.run(Handover(shared, ticket, folder).take(sent, slurm.why_missing))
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

    def __init__(self, shared: "Shared", work: Work, terminal: "Terminal", started: float) -> None:
        self._shared = shared
        self._work = work
        self._terminal = terminal
        self._started = started

    def run(self, elsewhere: dict[str, dict[str, Any]], output: Path | None = None) -> bool:
        from .compiler.store import make_key
        from .engine.executor import Executor, Options
        from .engine.history import History

        shared, work = self._shared, self._work
        root, request = shared.project.root, shared.request
        builds_wheels = any(job.kind == "wheel" for job in work.plan.jobs)
        if builds_wheels:
            shared.wheelhouse.read()
        choices = (request.require_gpus, request.ticket and request.ticket.require_gpus)
        options = Options(
            output or root / FOLDER,
            next((choice for choice in choices if isinstance(choice, bool)), bool(read_event())),
            request.fail_fast,
            self._started + request.deadline if request.deadline else None,
            elsewhere,
        )
        history = History(shared.cache.times / f"{make_key(str(root))[:16]}.json")
        executor = Executor(root, work.plan, self._terminal, history, options)
        try:
            return executor.run(self._dispatcher(), self._started)
        finally:
            work.records = executor.records
            for name in shared.wheelhouse.reconcile() if builds_wheels else []:
                self._terminal.warn(
                    f"wheelhouse/{name} is not in the manifest: no check vouches for it"
                )

    def _dispatcher(self) -> Callable[["Activity"], "Outcome"]:
        from .engine.activity import Outcome
        from .images.run import ImageJobs
        from .wheels.run import WheelJobs
        from .workspace.places import Places

        shared, work = self._shared, self._work
        wheels = WheelJobs(shared, work.targets, self._terminal.warn, work.facts.pins)
        images = ImageJobs(shared, work.facts, pushes=work.pushes, nightly=work.is_nightly)
        places = Places(shared)

        def run(activity: "Activity") -> Outcome:
            job = activity.job
            if job.kind == "example":
                from .examples.run import run_example

                return run_example(shared, places, work.examples[job.id], activity)
            if job.kind == "ext" and work.extension:
                from .ext.run import run_ext

                return run_ext(shared, places, work.extension, activity)
            if job.kind == "image":
                return images.run(work.images[job.id], activity)
            if job.kind == "test" and job.tags:
                return images.test(work.images[job.needs[0]], activity)
            if job.kind == "test" and work.suite:
                from .testing.run import run_tests

                return run_tests(shared, work.suite, activity)
            if job.kind == "publish":
                if not work.uploads:
                    return Outcome("skipped", "outside CI, only `invoke publish` uploads")
                from .publish.run import resume, run_publish

                if work.intent:
                    return run_publish(shared, work.intent, wheels.build_sdist, activity)
                return resume(shared, Path(shared.request.resume or ""), activity)
            return wheels.run(activity)

        return run


def shell(project: Project, request: Request, work: Work, job: Job, command: str | None) -> int:
    from .engine.activity import Activity
    from .report.log import Log
    from .report.terminal import Terminal
    from .wheels.run import WheelJobs

    terminal = Terminal(stderr=True)
    log = Log(new_log_folder(project.root / FOLDER) / "shell.log")
    cell = title({"name": job.name, "cell": job.cell})
    terminal.say(f"setting up {cell}, on a copy of the source that is removed on exit")
    with _shared(project, request) as shared:
        wheels = WheelJobs(shared, work.targets, terminal.warn, {})
        return wheels.open_shell(Activity(job, log, terminal), command)


@contextmanager
def _shared(project: Project, request: Request) -> Iterator["Shared"]:
    from . import process
    from .runtime.cache import Cache, remove_tree
    from .runtime.engines import RuntimeChooser
    from .runtime.indexes import read_indexes
    from .workspace.manifest import Wheelhouse
    from .workspace.shared import Shared

    cache, chooser = Cache(), RuntimeChooser(request.runtime or project.config.runtime)
    folder = cache.work / f"wheelkiln-run-{os.urandom(6).hex()}"
    wheelhouse = Wheelhouse(project.root)
    with cache.in_use(), cache.locked(folder):
        folder.mkdir()
        try:
            with process.supervision():
                yield Shared(project, request, cache, read_indexes(), chooser, wheelhouse, folder)
        finally:
            remove_tree(folder)
            cache.prune(parse_size(project.config.cache.max_size, "max-size"))
