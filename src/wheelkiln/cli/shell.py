"""`invoke shell`: opens a shell in a wheel's cell."""

from pathlib import Path

from wheelkiln.config.request import Request
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import open_run_context
from wheelkiln.jobs.wheel.cross import why_not_built_here
from wheelkiln.jobs.wheel.plan import WheelKind
from wheelkiln.jobs.wheel.run import WheelJobs
from wheelkiln.jobs.wheel.shell import shell_in_failed_build
from wheelkiln.model.cell import this_platform
from wheelkiln.model.plan import Job
from wheelkiln.report.files import new_log_folder
from wheelkiln.report.terminal import Terminal
from wheelkiln.run.pipeline import open_project
from wheelkiln.run.planning.sessions import plan_session
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.log import Log


def open_shell(root: Path, request: Request, command: str | None) -> int:
    """Run a shell, or one command, in the first cell, and return its exit status.

    A cell for this machine's platform comes before one that is cross-built.
    """
    planned = plan_session("wheels", open_project(root), request)
    kind = planned.kinds[WheelKind.name]
    assert isinstance(kind, WheelKind)
    jobs = [job for job in planned.plan.jobs if job.id in kind.targets and not job.on_demand]
    if not jobs:
        raise ConfigError("no wheel has such a cell. Choose a wheel with --name.")
    job = min(jobs, key=lambda job: job.cell["platform"] != this_platform())
    mode = request.runtime or planned.context.project.config.runtime
    if reason := why_not_built_here(kind.targets[job.id], mode):
        raise ConfigError(f"{job.title} is for {job.cell['platform']}. {reason}.")
    own_jobs = [other for other in planned.plan.only([job.id]).jobs if other.id in kind.targets]
    if builder := next(filter(None, (kind.targets[other.id].builder for other in own_jobs)), None):
        raise ConfigError(f"run `nox -s images -- {builder}`, and name its tag with --image.")
    terminal = Terminal(stderr=True)
    log = Log(new_log_folder(root / OUTPUT_FOLDER) / "shell.log")
    terminal.say(f"setting up {job.title}, on a copy of the source that is removed on exit")
    with open_run_context(planned.context.project, request, terminal) as run_context:
        wheels = WheelJobs(run_context, kind.targets, kind.needs)
        for needed in own_jobs[:-1]:
            terminal.say(f"it needs {needed.title}")
            wheels.run(JobContext(needed, log, terminal))
        return wheels.open_shell(JobContext(job, log, terminal), command)


def open_failed_build(root: Path, job_id: str, command: str | None) -> int:
    """Run a shell, or one command, in what a failed build left. Return its exit status."""
    terminal = Terminal(stderr=True)
    log = Log(new_log_folder(root / OUTPUT_FOLDER) / "shell.log")
    job = Job(job_id, WheelKind.name, job_id, cell={}, needs=[], reason="", title=job_id)
    with open_run_context(open_project(root), Request(), terminal) as run_context:
        return shell_in_failed_build(run_context, JobContext(job, log, terminal), command)
