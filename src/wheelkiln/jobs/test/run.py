"""Runs the project's tests against a wheel, installed in a new environment of its cell."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from wheelkiln.accelerators.cuda.devices import capabilities
from wheelkiln.commands.shell import shell_command
from wheelkiln.config.request import repeat_command
from wheelkiln.config.sources import own_folder
from wheelkiln.environments.cell import cell_environment
from wheelkiln.errors import Cancelled
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.jobs.runtimes import describe_runtime
from wheelkiln.jobs.user_script import ScriptCommand, run_script
from wheelkiln.matrix.cells import make_cell
from wheelkiln.model.cell import Cell, this_platform
from wheelkiln.model.results import FAILURES, JobResult, Outcome
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.sources.resolve import Source
from wheelkiln.steps.check import asked_for
from wheelkiln.steps.checks.hidden_source import hide_package_source
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.manifest import FolderOrigin, RunsOn, SuiteRun
from wheelkiln.wheels.merged import cuda_choice
from wheelkiln.wheels.runs_on import serves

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
    if cell.platform != this_platform():
        return Outcome(
            "skipped", f"it is for {cell.platform}, and this machine is {this_platform()}"
        )
    built, entry = run_context.wheels[job.wheel or ""], run_context.wheels[job.verifies or ""]
    image_name = (
        run_context.request.image or table.image or (built.image.name if built.image else None)
    )
    image = run_context.runtimes.choose_image(image_name, cell, job_context) if image_name else None

    # A wheel's `paths` may leave out a submodule that is missing, and tests have no such key.
    project_files = run_context.sources.of_project(["**", "!../**"], needs_all=False)
    project_files = run_context.sources.frozen(project_files, run_context.folder)

    @contextmanager
    def set_up(container_args: list[str]) -> Iterator[ScriptCommand]:
        with run_context.runtimes.open(image, job_context, container_args) as runtime:
            job_context.enter("installing the wheel")
            wheels = run_context.copy_wheels([*built.needs, entry.listed], runtime.work)
            wheel = wheels[-1]
            folder = project_files.stage(runtime.work / "project", job_context.log)
            argv = shell_command(runtime, table.command, folder)
            environment = _install(run_context, suite, cell, wheels, runtime, folder)
            hide_package_source(folder, _package_folder(run_context, job.name, folder), wheel)

            env = runtime.indexes.env() | environment.activation()
            if entry.holds:
                env |= cuda_choice(wheel.name, cell)
            yield ScriptCommand(runtime, argv, env, folder, environment.site)
            environment.check_shared_files()
            environment.require_installed(wheel)

    runtime_name, image_used = describe_runtime(image)
    gpus, runs_on = job_context.reservation.gpus, built.runs_on or RunsOn()
    unserved = [capability for capability in capabilities(gpus) if not serves(runs_on, capability)]
    if unserved:
        job_context.warn(
            f"the wheel has no code for this GPU, of compute capability {', '.join(unserved)}, so "
            f"none of its kernels can run here. It is for {' '.join(runs_on.cubins or runs_on.ptx)}"
            ". Add the GPU to archs, or test on another."
        )
    run = SuiteRun(
        runtime=runtime_name,
        image=image_used,
        gpus=[gpu.name for gpu in gpus],
        unserved_gpus=unserved or UNSET,
        status="unfinished",
        command=table.command,
        cell=job.cell if entry.holds else UNSET,
        commit=_commit_tested(run_context, suite, project_files, image),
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
    counts = UNSET if outcome.counts is None else outcome.counts
    finished = replace(run, status=outcome.status, attempts=outcome.attempts, counts=counts)
    run_context.wheelhouse.record_test(entry, finished)
    if unserved:
        first, newline, rest = outcome.detail.partition("\n")
        said = f"; the wheel doesn't serve this GPU ({', '.join(unserved)})"
        return outcome._replace(detail=first + said + newline + rest)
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
        is_merged = job.verifies != job.wheel
        cell = job.cell if is_merged else UNSET
        for entry in wheelhouse.complete_entries():
            cells = [held.cell for held in entry.holds] if is_merged else [entry.cell]
            is_its_wheel = (
                entry.name == job.name
                and job.cell in cells
                and (built is None or built.sha256 == entry.sha256)
            )
            if is_its_wheel and not any(run.has_failed for run in entry.tested if run.cell == cell):
                run = SuiteRun(status=record.status, command=suite.table.command, cell=cell)
                wheelhouse.record_test(entry, run)


def _commit_tested(
    run_context: RunContext, suite: Suite, files: Source, image: ContainerImage | None
) -> str | None:
    """Return the commit if its tests are about to run as it has them, and where it says."""
    origin, configured, asked = files.origin, suite.table.image, run_context.request.image
    assert isinstance(origin, FolderOrigin)
    lacks_its_image = configured and not image and run_context.project.config.runtime != "host"
    if origin.dirty or lacks_its_image or (configured and asked not in (None, configured)):
        return None
    return origin.commit


def _package_folder(run_context: RunContext, name: str, copy: Path) -> Path:
    """Return the folder of a wheel's package in a copy of the project, or else the copy's root."""
    project = run_context.project
    table = project.config.wheels.get(name)
    folder = own_folder(project, table) if table else None
    return copy / folder.relative_to(project.root.resolve()) if folder else copy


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
    environment = cell_environment(runtime, config, cell, python, runtime.work / "env")
    environment.install_pinned_wheels(asked_for(needed, wheel, suite.table.requires))
    environment.install_wheel(wheel)
    environment.install(["pytest", "pip", *suite.table.requires], "installing pytest", cwd=folder)
    environment.make_private()
    return environment
