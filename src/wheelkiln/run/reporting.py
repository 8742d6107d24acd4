"""What a run says before its jobs start, and what it writes when they have ended."""

from wheelkiln.jobs.run_context import RunContext
from wheelkiln.model.plan import Skipped
from wheelkiln.report.files import write_reports
from wheelkiln.report.github import annotate_warning, report_to_github
from wheelkiln.report.terminal import Terminal
from wheelkiln.system import process
from wheelkiln.system.log import redact

from .executor import LocalPart
from .planning.nightly import write_nightly_record
from .planning.planner import PlannedRun


def announce(planned: PlannedRun, terminal: Terminal) -> None:
    """Print the plan's warnings, what is not run, and why jobs were selected."""
    for warning in planned.plan.warnings:
        terminal.warn(warning)
    for skipped in planned.plan.skipped:
        if skipped.cell is not None:
            terminal.warn(f"{skipped.title} is dropped: {skipped.reason}")
        elif not skipped.quiet:
            terminal.say(f"{skipped.title} is not run: {skipped.reason}")

    names_by_reason: dict[str, list[str]] = {}
    for job in planned.plan.jobs:
        if planned.owners[job.id].announces_reasons:
            names_by_reason.setdefault(job.reason, []).append(job.name)
    for reason, names in names_by_reason.items():
        terminal.say(f"{reason}: {', '.join(names)}")


def undone_work(planned: PlannedRun, run_context: RunContext) -> list[Skipped]:
    """Return the kinds' warnings about what the plan leaves undone. One runner of many has none."""
    distribution = run_context.request.distribution
    if distribution.job or distribution.shard:
        return []
    return [
        Skipped(name, name, redact(warning), title=f"{name} warning")
        for name, kind in planned.kinds.items()
        for warning in kind.review(run_context, planned.plan.jobs)
    ]


def report(
    planned: PlannedRun, part: LocalPart, undone: list[Skipped], terminal: Terminal, seconds: float
) -> None:
    """Write the report files, the closing table, GitHub's summary, and a nightly's record."""
    context, results = planned.context, part.results
    skipped = [*undone, *planned.plan.skipped]
    try:
        with process.uninterrupted():
            write_reports(context.project.root, part.output, results, skipped, part.spans)
    finally:
        # On a full disk, this is the only account of the run.
        terminal.close_with(results, seconds)
        report_to_github(context.project.root, results, skipped)
        for entry in undone:
            terminal.warn(entry.reason)
            annotate_warning(entry.kind, entry.reason)

        if context.is_nightly and not context.request.distribution.job:
            write_nightly_record(planned, results)
