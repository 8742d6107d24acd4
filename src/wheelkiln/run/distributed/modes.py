"""The ways to run a plan: all here, as one of several runners, gathering theirs, or on Slurm."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wheelkiln.config.request import Distribution
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.report.files import new_log_folder
from wheelkiln.run.executor import LocalPart
from wheelkiln.run.planning.planner import PlannedRun
from wheelkiln.system.files import OUTPUT_FOLDER

from .exchange import ResultExchange
from .groups import distributed_jobs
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


@contextmanager
def local_part(session: str, planned: PlannedRun, run_context: RunContext) -> Iterator[LocalPart]:
    """Yield this machine's part of a plan, with the results that other machines have left.

    One of several runners leaves its own results when the `with` block ends.
    """
    options, plan = run_context.request.distribution, planned.plan
    output = run_context.project.root / OUTPUT_FOLDER
    if options.executor == "slurm":
        yield from _after_slurm(session, planned, run_context)
    elif options.gather:
        exchange = ResultExchange(run_context, options.ticket)
        yield LocalPart(plan.jobs, output, exchange.take(distributed_jobs(plan)))
    elif options.ticket:
        common = Path(options.common_folder) if options.common_folder else None
        exchange = ResultExchange(run_context, options.ticket, common)
        own = [job for job in plan.jobs if job.id in options.job]
        needed = {need for job in own for need in job.needs}.difference(options.job)
        elsewhere = exchange.take(job for job in plan.jobs if job.id in needed)
        # Runs on a common disk would overwrite each other's reports.
        part = LocalPart(own, exchange.outgoing if common else output, elsewhere)
        try:
            yield part
        finally:
            exchange.give([record for _, record in part.results])
    else:
        yield LocalPart(plan.jobs, output)


def _after_slurm(session: str, planned: PlannedRun, run_context: RunContext) -> Iterator[LocalPart]:
    """Run the jobs on the cluster, and yield what is left for here: the report and the release."""
    root, plan, ticket = run_context.project.root, planned.plan, planned.ticket()
    folder = new_log_folder(root / OUTPUT_FOLDER)
    options = Distribution(ticket=ticket, common_folder=str(folder))
    request = msgspec.structs.replace(run_context.request, distribution=options, replay=None)
    slurm = Slurm(run_context, plan, WorkerTask(session, str(root), request), folder)

    interruption = None
    try:
        slurm.run()
    except KeyboardInterrupt as error:
        interruption = error
        run_context.may_upload = False

    exchange = ResultExchange(run_context, ticket, folder)
    records = exchange.take(distributed_jobs(plan), slurm.why_missing)
    yield LocalPart(plan.jobs, root / OUTPUT_FOLDER, records)
    if interruption:
        raise interruption
