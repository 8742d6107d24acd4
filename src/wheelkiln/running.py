"""Handing each planned job to its kind. Imports are late, since planning imports this too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from .changes.events import read_event
from .config.project import Project, parse_size
from .config.request import Request
from .config.templates import Facts
from .engine.plan import Job, Plan
from .examples.plan import Example
from .ext.plan import Extension
from .images.graph import Spec
from .publish.plan import Intent
from .report.text import title
from .testing.plan import Suite
from .wheels.plan import Target

if TYPE_CHECKING:
    from .workspace.shared import Shared


class Work(msgspec.Struct):
    """A plan, and what each kind has decided about its jobs."""

    plan: Plan
    facts: Facts = msgspec.field(default_factory=Facts)
    targets: dict[str, Target] = {}
    images: dict[str, Spec] = {}
    suite: Suite | None = None
    extension: Extension | None = None
    examples: dict[str, Example] = {}
    intent: Intent | None = None
    uploads: bool = False
    """Whether the publish job may run: `nox -s ci` on a laptop must hold no surprise."""
    pushes: bool = False
    is_nightly: bool = False
    records: list[dict[str, Any]] | None = None
    """The report's jobs, once it has run."""


def execute(project: Project, request: Request, work: Work) -> bool:
    from .compiler.store import make_key
    from .engine.activity import Activity, Outcome
    from .engine.executor import Executor
    from .engine.history import History
    from .images.run import ImageJobs
    from .report.terminal import Terminal
    from .wheels.run import WheelJobs
    from .workspace.places import Places

    terminal = Terminal()
    for warning in work.plan.warnings:
        terminal.warn(warning)
    for skipped in work.plan.to_json()["skipped"]:
        if "cell" in skipped:
            terminal.warn(f"{title(skipped)} is dropped: {skipped['reason']}")
        elif skipped["kind"] != "wheel":
            terminal.say(f"{title(skipped)} is not run: {skipped['reason']}")
    chosen = [job for job in work.plan.jobs if job.kind == "example"]
    for reason in dict.fromkeys(job.reason for job in chosen):
        terminal.say(f"{reason}: {', '.join(j.name for j in chosen if j.reason == reason)}")

    with _shared(project, request) as shared:
        wheels = WheelJobs(shared, work.targets, terminal.warn, work.facts.pins)
        images = ImageJobs(shared, work.facts, pushes=work.pushes, nightly=work.is_nightly)
        places = Places(shared)

        def run(activity: Activity) -> Outcome:
            kind = activity.job.kind
            if kind == "example":
                from .examples.run import run_example

                return run_example(shared, places, work.examples[activity.job.id], activity)
            if kind == "ext" and work.extension:
                from .ext.run import run_ext

                return run_ext(shared, places, work.extension, activity)
            if kind == "image":
                return images.run(work.images[activity.job.id], activity)
            if kind == "test" and activity.job.tags:
                return images.test(work.images[activity.job.needs[0]], activity)
            if kind == "test" and work.suite:
                from .testing.run import run_tests

                return run_tests(shared, work.suite, activity)
            if kind == "publish":
                if not work.uploads:
                    return Outcome("skipped", "outside CI, only `invoke publish` uploads")
                from .publish.run import resume, run_publish

                if work.intent:
                    return run_publish(shared, work.intent, wheels.build_sdist, activity)
                return resume(shared, Path(request.resume or ""), activity)
            return wheels.run(activity)

        builds_wheels = any(job.kind == "wheel" for job in work.plan.jobs)
        if builds_wheels:
            shared.wheelhouse.read()
        history = History(shared.cache.times / f"{make_key(str(project.root))[:16]}.json")
        in_ci = read_event() is not None
        executor = Executor(
            project.root,
            work.plan,
            terminal,
            history,
            require_gpus=in_ci if request.require_gpus is None else request.require_gpus,
            fail_fast=request.fail_fast,
        )
        try:
            return executor.run(run)
        finally:
            work.records = executor.records
            for name in shared.wheelhouse.reconcile() if builds_wheels else []:
                terminal.warn(f"wheelhouse/{name} is not in the manifest: no check vouches for it")


def shell(project: Project, request: Request, work: Work, job: Job, command: str | None) -> int:
    from .engine.activity import Activity
    from .report.files import new_log_folder
    from .report.log import Log
    from .report.terminal import Terminal
    from .wheels.run import WheelJobs

    terminal = Terminal(stderr=True)
    log = Log(new_log_folder(project.root) / "shell.log")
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
