"""Asks each kind of job for its part of a plan, and joins the parts."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from wheelkiln.config.ticket import Ticket, Trial
from wheelkiln.errors import ConfigError
from wheelkiln.jobs import KINDS
from wheelkiln.jobs.base import JobKind, PlanContext
from wheelkiln.jobs.selection import Selection
from wheelkiln.model.plan import Job, Plan


class PlannedRun(NamedTuple):
    """A plan, with the kinds that made it and that will run its jobs."""

    plan: Plan
    context: PlanContext
    kinds: dict[str, JobKind]
    owners: dict[str, JobKind]
    """The kind that runs each job, by job id. An image's test belongs to the image kind."""
    may_upload: bool
    trial: Trial | None = None

    def ticket(self) -> Ticket:
        """Return what another machine needs in order to plan the same jobs."""
        fields = self.context.fields
        return Ticket(
            head=self.plan.head,
            date=fields.fields["date"](),
            inputs=dict(fields.chosen),
            pins=dict(fields.pins),
            unresolved=dict(fields.unresolved),
            base=self.plan.base,
            everything=None if self.context.is_nightly else self.context.change.everything,
            nightly=self.context.is_nightly,
            publish=self.may_upload,
            trial=self.trial,
            released=bool(self.context.is_released),
        )


def make_plan(context: PlanContext, *, follows_changes: bool, may_upload: bool) -> PlannedRun:
    """Plan a run. With `follows_changes`, a change to one kind's files can select another kind."""
    kinds = {name: kind(context) for name, kind in KINDS.items()}
    selection = _select(context, kinds, follows_changes=follows_changes)

    candidates: list[Job] = []
    owners: dict[str, JobKind] = {}
    for kind in kinds.values():
        own = kind.candidates(selection, candidates)
        owners |= {job.id: kind for job in own}
        candidates += own
    candidates.sort(key=lambda job: not owners[job.id].goes_first or job.verifies is not None)

    by_name: defaultdict[tuple[str, str], list[Job]] = defaultdict(list)
    for job in candidates:
        by_name[job.kind, job.name].append(job)
    linked = [owners[job.id].link(job, by_name) for job in candidates]

    plan = _drop_unneeded(Plan(context.change.base, context.change.head, _in_order(linked)))
    plan.skipped = [entry for kind in kinds.values() for entry in kind.skipped(plan.jobs)]
    plan.warnings = list(dict.fromkeys(context.warnings))
    return PlannedRun(plan, context, kinds, owners, may_upload)


def _select(context: PlanContext, kinds: dict[str, JobKind], *, follows_changes: bool) -> Selection:
    """Return what the session's kinds select, with everything that follows or is required."""
    only = context.only_kind
    followed = kinds[only].follows if only and follows_changes else ()
    asked = [kind for name, kind in kinds.items() if only in (None, name) or name in followed]
    selection = Selection()
    for kind in asked:
        kind.select(selection)
    if follows_changes and not context.request.names:
        # Later kinds are built from earlier ones, so theirs is the more direct reason.
        _repeat([kind.follow for kind in reversed(asked)], selection)
    for name in followed:
        selection.deselect(name)
    _repeat([kind.require for kind in kinds.values()], selection)
    return selection


def _repeat(steps: list[Callable[[Selection], None]], selection: Selection) -> None:
    """Run the steps again and again, until a whole round adds nothing."""
    size = None
    while size != selection.size():
        size = selection.size()
        for step in steps:
            step(selection)


def _in_order(jobs: list[Job]) -> list[Job]:
    """Put each job after the jobs that it needs, and keep the order otherwise."""
    by_id = {job.id: job for job in jobs}
    placed: dict[str, Job] = {}
    for job in jobs:
        # A depth-first walk. Each job on the path maps to the needs that are left to visit.
        path = {job.id: iter(job.needs)}
        while path:
            id, needs = next(reversed(path.items()))
            need = next((need for need in needs if need not in placed), None)
            if need is None:
                placed.setdefault(id, by_id[id])
                path.popitem()
            elif need in path:
                cycle = [by_id[other] for other in (*list(path)[list(path).index(need) :], need)]
                shown = " -> ".join(f"the {job.kind} {job.name}" for job in cycle)
                raise ConfigError(f"there is a cycle: {shown}. Remove one of these links.")
            else:
                path[need] = iter(by_id[need].needs)
    return list(placed.values())


def _drop_unneeded(plan: Plan) -> Plan:
    """Drop each on-demand job that no planned job needs, and that tests no planned job."""
    kept = {job.id for job in plan.only(job.id for job in plan.jobs if not job.on_demand).jobs}
    return plan.only(job.id for job in plan.jobs if job.id in kept or job.verifies in kept)
