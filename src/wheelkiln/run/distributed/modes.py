"""The ways to run a plan: all here, as one of several runners, gathering theirs, or on Slurm."""

from pathlib import Path

import msgspec

from wheelkiln.config.request import Distribution
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.report.files import new_log_folder
from wheelkiln.run.planning.planner import PlannedRun
from wheelkiln.system.files import OUTPUT_FOLDER

from .exchange import ResultExchange
from .groups import distributed_jobs
from .local import LocalRun
from .slurm import Slurm, WorkerTask


def check_distribution(session: str, options: Distribution) -> None:
    """Refuse options that contradict each other."""
    is_local = options.executor == "local"
    if options.platform and not (options.job and options.ticket):
        raise ConfigError(f"--shard {options.platform} is for a runner that has a ticket.")
    if options.gather and (options.job or options.shard or not is_local):
        raise ConfigError("--gather runs after all other runners, and takes no --job or --shard.")
    if options.shard and (not is_local or (session == "ci" and not options.job)):
        raise ConfigError("--shard is one runner's part of a wheel: give it to `nox -s wheels`.")


def run_distributed(
    session: str, planned: PlannedRun, run_context: RunContext, local: LocalRun
) -> bool:
    """Run a plan in the way that the request asks for. Return whether no job failed."""
    options, plan = run_context.request.distribution, planned.plan
    if options.executor == "slurm":
        return _run_on_slurm(session, planned, run_context, local)
    if not (options.gather or options.ticket):
        return local.run(plan)
    common = Path(options.common_folder) if options.common_folder else None
    exchange = ResultExchange(run_context, options.ticket, common)
    if options.gather:
        return local.run(plan, exchange.take(distributed_jobs(plan)))
    own = [job for job in plan.jobs if job.id in options.job]
    needed = {need for job in own for need in job.needs}.difference(options.job)
    elsewhere = exchange.take(job for job in plan.jobs if job.id in needed)
    try:
        # Runs on a common disk would overwrite each other's reports.
        output = exchange.outgoing if common else None
        return local.run(msgspec.structs.replace(plan, jobs=own), elsewhere, output)
    finally:
        exchange.give([record for _, record in local.results or []])


def _run_on_slurm(
    session: str, planned: PlannedRun, run_context: RunContext, local: LocalRun
) -> bool:
    """Send the jobs to the cluster, then report on them and release here."""
    root, plan, ticket = run_context.project.root, planned.plan, planned.ticket()
    folder = new_log_folder(root / OUTPUT_FOLDER)
    options = Distribution(ticket=ticket, common_folder=str(folder))
    request = msgspec.structs.replace(run_context.request, distribution=options, replay=None)
    slurm = Slurm(run_context.project, plan, folder, run_context.terminal)
    interruption = None
    try:
        slurm.run(WorkerTask(session, str(root), request))
    except KeyboardInterrupt as error:
        interruption = error
        run_context.may_upload = False
    exchange = ResultExchange(run_context, ticket, folder)
    succeeded = local.run(plan, exchange.take(distributed_jobs(plan), slurm.why_missing))
    if interruption:
        raise interruption
    return succeeded
