"""The whole product: configuration and a change give a plan, and running it gives a report.

Planning must stay quick, so what only running needs is imported where it is used.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from .changes.change import Change, everything, find_change
from .config.project import RESERVED, Project, load_project, parse_size
from .config.request import Request
from .engine.plan import Plan, Skipped
from .errors import ConfigError
from .wheels.plan import Target, plan_wheels

if TYPE_CHECKING:
    from .report.terminal import Terminal
    from .wheels.run import WheelJobs


def plan_change(root: Path, base: str | None, select_all: bool) -> Plan:
    project = load_project(root)
    if select_all:
        change = everything(root, "--all was given")
    else:
        change = find_change(root, project.config.main_branch, base)
    plan, _ = _plan(project, Request(), change)
    plan.skipped += [
        Skipped(kind, table, "this version of wheelkiln doesn't run this kind of job")
        for table, kind in RESERVED.items()
        if kind and table in project.table
    ]
    return plan


def build_wheels(root: Path, request: Request) -> bool:
    from .engine.executor import execute
    from .report.terminal import Terminal
    from .report.text import title

    project = load_project(root)
    plan, targets = _plan(project, request, Change(None, None, everything="asked for"))
    if not plan.jobs:
        names = ", ".join(project.config.wheels)
        raise ConfigError(f"every wheel has default = false. Name one: {names}.")
    terminal = Terminal()
    for warning in plan.warnings:
        terminal.warn(warning)
    for skipped in plan.to_json()["skipped"]:
        if "cell" in skipped:
            terminal.warn(f"{title(skipped)} is dropped: {skipped['reason']}")
    with _wheel_jobs(project, request, targets, terminal) as jobs:
        jobs.wheelhouse.read()
        try:
            return execute(root, plan.jobs, jobs.run, terminal)
        finally:
            for name in jobs.wheelhouse.reconcile():
                terminal.warn(f"wheelhouse/{name} is not in the manifest: no check vouches for it")


def open_shell(root: Path, request: Request, command: str | None) -> int:
    from .engine.executor import Activity
    from .report.files import new_log_folder
    from .report.log import Log
    from .report.terminal import Terminal
    from .report.text import title
    from .wheels.cells import this_platform

    project = load_project(root)
    plan, targets = _plan(project, request, Change(None, None, everything="asked for"))
    job = next((job for job in plan.jobs if job.cell["platform"] == this_platform()), None)
    if job is None:
        raise ConfigError("no wheel has a cell for this machine. Choose a wheel with --name.")
    terminal = Terminal(stderr=True)
    log = Log(new_log_folder(root) / "shell.log")
    cell = title({"name": job.name, "cell": job.cell})
    terminal.say(f"setting up {cell}, on a copy of the source that is removed on exit")
    with _wheel_jobs(project, request, targets, terminal) as jobs:
        return jobs.open_shell(Activity(job, log, terminal), command)


def _plan(project: Project, request: Request, change: Change) -> tuple[Plan, dict[str, Target]]:
    plan = Plan(change.base, change.head)
    return plan, plan_wheels(plan, project, request, change)


@contextmanager
def _wheel_jobs(
    project: Project, request: Request, targets: dict[str, Target], terminal: "Terminal"
) -> Iterator["WheelJobs"]:
    from . import process
    from .runtime.cache import Cache, remove_tree
    from .runtime.indexes import read_indexes
    from .wheels.run import WheelJobs
    from .wheels.shared import Shared
    from .wheels.sources import Sources

    cache, indexes = Cache(), read_indexes()
    own_folder = cache.work / f"wheelkiln-run-{os.urandom(6).hex()}"
    shared = Shared(
        project, cache, indexes, list(targets.values()), request.verify_cache, own_folder
    )
    with cache.in_use(), cache.locked(own_folder):
        own_folder.mkdir()
        try:
            with process.supervision():
                yield WheelJobs(shared, request, Sources(cache, indexes, terminal.warn))
        finally:
            remove_tree(own_folder)
            cache.prune(parse_size(project.config.cache.max_size, "max-size"))
