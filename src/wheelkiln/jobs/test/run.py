"""Runs the project's tests against a wheel, installed in a new environment of its cell."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from wheelkiln.artifacts.contents import member_names
from wheelkiln.artifacts.manifest import SuiteRun
from wheelkiln.artifacts.merged import cuda_choice
from wheelkiln.buildenv.cell_environment import cell_environment
from wheelkiln.buildenv.needed_wheels import asked_for, copy_wheels
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.buildenv.runtimes import describe_runtime
from wheelkiln.buildenv.script_files import check_called_scripts
from wheelkiln.buildenv.user_script import ScriptCommand, run_script
from wheelkiln.config.request import repeat_command
from wheelkiln.errors import Cancelled
from wheelkiln.matrix.cells import make_cell
from wheelkiln.model.cell import Cell
from wheelkiln.model.results import FAILURES, JobResult, Outcome
from wheelkiln.repo import tree
from wheelkiln.runtime.base import Runtime
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment

from .checkout import without_package
from .suite import Suite


def run_tests(run_context: RunContext, suite: Suite, job_context: JobContext) -> Outcome:
    """Run the tests against one wheel, and record the result in the manifest."""
    job, table = job_context.job, suite.table
    cell = make_cell(job.cell)
    job_context.repeat = repeat_command(
        "tests",
        job.name,
        [*cell.flags, *run_context.request.build_flags],
    )
    built, entry = run_context.wheels[job.needs[0]], run_context.wheels[job.verifies or ""]
    image_name = (
        run_context.request.image or table.image or (built.image.name if built.image else None)
    )
    image = run_context.runtimes.choose_image(image_name, cell, job_context) if image_name else None

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
        with run_context.runtimes.open(image, job_context, container_args) as runtime:
            job_context.enter("installing the wheel")
            wheels = copy_wheels(run_context.wheelhouse, [*built.needs, entry.listed], runtime.work)
            wheel = wheels[-1]
            folder = _copy_project(run_context, job.name, wheel, runtime, job_context)
            check_called_scripts(folder, table.command, folder)
            environment = _install(run_context, suite, cell, wheels, runtime, folder)
            env = environment.activation() | (cuda_choice(wheel.name, cell) if entry.holds else {})
            yield ScriptCommand(runtime, ["sh", "-ec", table.command], env, folder)
            environment.check_shared_files()

    runtime_name, image_used = describe_runtime(image)
    run = SuiteRun(
        runtime=runtime_name,
        image=image_used,
        gpus=[gpu.name for gpu in job_context.reservation.gpus],
        status="unfinished",
        command=table.command,
        cell=job.cell if entry.holds else UNSET,
    )
    # Recorded first, so that a run that is killed does not leave the wheel looking fine.
    run_context.wheelhouse.record_test(entry, run)
    try:
        outcome = run_script(run_context, job_context, table.command, suite.settings, image, set_up)
    except Cancelled:
        raise
    except Exception:
        run_context.wheelhouse.record_test(entry, replace(run, status="failed"))
        raise
    finished = replace(run, status=outcome.status, attempts=outcome.attempts)
    run_context.wheelhouse.record_test(entry, finished)
    return outcome


def record_failures_to_start(
    run_context: RunContext, suite: Suite, results: Iterable[JobResult]
) -> None:
    """Record the test jobs that failed before `run_tests` could record them.

    Such a job lacked a required GPU or its image, or the machine that it ran on was lost.
    """
    wheelhouse = run_context.wheelhouse
    for job, record in results:
        if record.status not in FAILURES:
            continue
        # With --fail-fast, the run may stop before the wheel's job has said which wheel it is.
        built = run_context.wheels.get(job.verifies or "")
        is_merged = job.verifies != job.needs[0]
        cell = job.cell if is_merged else UNSET
        for entry in wheelhouse.complete_entries():
            cells = [held.cell for held in entry.holds] if is_merged else [entry.cell]
            is_its_wheel = (
                entry.name == job.name
                and job.cell in cells
                and (built is None or built.sha256 == entry.sha256)
            )
            if is_its_wheel and all(run.has_passed for run in entry.tested if run.cell == cell):
                run = SuiteRun(status=record.status, command=suite.table.command, cell=cell)
                wheelhouse.record_test(entry, run)


def _copy_project(
    run_context: RunContext, name: str, wheel: Path, runtime: Runtime, job_context: JobContext
) -> Path:
    """Copy the project without its package into the work folder, and return the copy."""
    root, copy = run_context.project.root, runtime.work / "project"
    table = run_context.project.config.wheels.get(name)
    source = os.path.normpath(table.source if table else ".") + "/"
    in_wheel = member_names(wheel)
    files = tree.list_files(root, run_context.cache.root, job_context.warn)
    copy.mkdir()
    tree.copy_files(root, without_package(files, in_wheel, source.removeprefix("./")), copy)
    return copy


def _install(
    run_context: RunContext,
    suite: Suite,
    cell: Cell,
    wheels: list[Path],
    runtime: Runtime,
    folder: Path,
) -> Environment:
    """Return a new environment with the last wheel, what it needs, and the tests' requirements."""
    *needed, wheel = wheels
    python = find_python(runtime, cell.python)
    config = run_context.project.config
    environment, _ = cell_environment(runtime, config, cell, python, runtime.work / "env")
    environment.install_pinned_wheels(asked_for(needed, wheel, suite.table.requires))
    environment.install_wheel(wheel)
    environment.install(["pytest", "pip", *suite.table.requires], "installing pytest", cwd=folder)
    environment.make_private()
    return environment
