"""The plan as plain text."""

from wheelkiln.model.plan import Plan
from wheelkiln.system.units import counted, one_line


def format_plan(plan: Plan) -> str:
    """Return a line for each planned or skipped job with its reason, and then the total."""
    rows = [("run", job.kind, job.title, job.reason) for job in plan.jobs]
    rows += [("skip", entry.kind, entry.title, entry.reason) for entry in plan.skipped]
    width = max((len(title) for _, _, title, _ in rows), default=0)
    lines = [f"{verb:4}  {kind:7} {title:{width}}  {reason}" for verb, kind, title, reason in rows]
    total = counted(len(plan.jobs), "job") if plan.jobs else "No jobs"
    base = f", compared with {plan.base[:12]}" if plan.base else ""
    return "\n".join([*map(one_line, lines), f"{total}{base}."])
