"""The whole product: load the configuration, plan the jobs, run them, and report.

Planning must stay quick, so what only running needs is imported inside `run_project`.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.commands.secret_variables import hide_configured_secrets
from wheelkiln.config.project import Project, load_project
from wheelkiln.config.request import Request
from wheelkiln.model.plan import Plan
from wheelkiln.model.results import RunResult
from wheelkiln.repo.ci_event import asked_run
from wheelkiln.system.files import OUTPUT_FOLDER

from .planning.sessions import plan_session


def run(session: str, root: Path, request: Request) -> RunResult:
    """Run a session in the project at `root`, and return what came of its jobs."""
    # A cluster's node shares the checkout, but writes its reports elsewhere.
    if not request.distribution.common_folder:
        discard_last_results(session, root)
    return run_project(session, open_project(root), request)


def open_project(root: Path) -> Project:
    """Load the configuration, and hide the secrets that it names in all later output."""
    project = load_project(root)
    hide_configured_secrets(project.config)
    return project


def run_project(session: str, project: Project, request: Request) -> RunResult:
    """Plan a session, run its jobs, and write the reports, even after an interruption."""
    from wheelkiln.jobs.run_context import open_run_context
    from wheelkiln.report.terminal import Terminal

    from .distributed.modes import check_distribution, local_part
    from .executor import Executor, open_runners
    from .reporting import announce, report, undone_work

    # Each kind of job, such as wheels or images, says what the change selects.
    check_distribution(session, request.distribution)
    planned = plan_session(session, project, request)
    if request.distribution.job:
        planned = planned._replace(plan=planned.plan.only(request.distribution.job))
    project, pins = planned.context.project, planned.context.fields.pins

    terminal, started = Terminal(), time.monotonic()
    announce(planned, terminal)
    with (
        # The cache, the runtimes and the wheelhouse, which all jobs share.
        open_run_context(project, request, terminal, pins, may_upload=planned.may_upload) as shared,
        # Other machines may run some jobs: GitHub's runners, or a cluster's nodes.
        local_part(session, planned, shared) as part,
        # Each kind runs its own jobs. For a wheel, that is `jobs/wheel/run.py`.
        open_runners(planned, part, shared) as runners,
    ):
        warnings = undone_work(planned, shared)
        executor = Executor(part, runners, shared, started)
        try:
            executor.run()
        finally:
            report(planned, part, warnings, terminal, time.monotonic() - started)

    wheels = {id: shared.wheelhouse.folder / entry.file for id, entry in shared.wheels.items()}
    return RunResult(part.results, wheels)


def discard_last_results(session: str, root: Path) -> None:
    """Delete the files that this session writes at its end.

    A run that is killed, or fails before its jobs start, then leaves no earlier run's verdict.
    """
    from wheelkiln.report.badges import remove_badges
    from wheelkiln.report.files import remove_reports

    remove_reports(root / OUTPUT_FOLDER)
    # Which schedules are nightlies is in the configuration, which may turn out to be unreadable.
    may_be_nightly = os.environ.get("GITHUB_EVENT_NAME") == "schedule" or asked_run({}) != "all"
    if session == "nightly" or (session == "ci" and may_be_nightly):
        remove_badges(root)


def plan_change(
    root: Path, base: str | None, select_all: bool, settings: Sequence[str] = ()
) -> Plan:
    """Return the plan that `nox -s ci` would run, without using the network."""
    request = Request(base=base, all=select_all, set=[*settings])
    return plan_session("ci", open_project(root), request, offline=True).plan


def plan_for_github(
    root: Path, base: str | None, select_all: bool, settings: Sequence[str] = ()
) -> tuple[Plan, dict[str, str]]:
    """Return the plan, and the values to write to `GITHUB_OUTPUT`."""
    from .distributed.github_matrix import github_outputs

    project = open_project(root)
    planned = plan_session("ci", project, Request(base=base, all=select_all, set=[*settings]))
    return planned.plan, github_outputs(project, planned.plan, planned.ticket())
