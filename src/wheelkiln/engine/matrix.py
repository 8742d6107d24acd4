"""A plan as the matrix of a GitHub workflow."""

import json

from ..report.text import title
from .plan import Job, Plan

_MOST_ENTRIES = 256


def github_outputs(plan: Plan) -> dict[str, str]:
    """GitHub refuses an empty matrix, so `any` is there to guard it."""
    packed = _pack([job for job in plan.jobs if job.kind != "publish"])
    entries = [{"name": _name(jobs), "job": ",".join(job.id for job in jobs)} for jobs in packed]
    return {"any": json.dumps(bool(entries)), "matrix": json.dumps({"include": entries})}


def _pack(jobs: list[Job]) -> list[list[Job]]:
    """A job shares a runner with what it needs. Neighbours, which share kernels, go together."""
    leaders: dict[str, str] = {}
    by_leader: dict[str, list[Job]] = {}
    for job in jobs:
        leaders[job.id] = leaders[job.needs[0]] if job.needs else job.id
        by_leader.setdefault(leaders[job.id], []).append(job)
    count = min(len(by_leader), _MOST_ENTRIES)
    packed: list[list[Job]] = [[] for _ in range(count)]
    for index, group in enumerate(by_leader.values()):
        packed[index * count // len(by_leader)] += group
    return packed


def _name(jobs: list[Job]) -> str:
    first = title({"kind": jobs[0].kind, "name": jobs[0].name, "cell": jobs[0].cell})
    return f"{first} and {len(jobs) - 1} more" if len(jobs) > 1 else first
