"""Turns a plan into the outputs of a GitHub job: matrices whose entries each name a runner."""

import heapq
import json
import re
from dataclasses import dataclass
from functools import cached_property

import msgspec

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.schema import Runners
from wheelkiln.config.scripts import parse_duration
from wheelkiln.config.ticket import Ticket
from wheelkiln.errors import ConfigError
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.plan import SPLIT_PLATFORMS, Job, Plan
from wheelkiln.repo.change import config_at
from wheelkiln.repo.ci_event import is_from_fork
from wheelkiln.system.hashing import make_key

from .groups import Groups, cache_fillers, distributed_jobs

_MOST_ENTRIES = 256
_STAGES = 3
"""A workflow's jobs are fixed, so a plan gets this many stages: shards, builds and GPU tests."""
_HOSTED = re.compile(r"(?:ubuntu|macos|windows)-(?:latest|slim|[\d.]+)(?:-arm)?")


@dataclass
class _Entry:
    """One entry of a matrix: the jobs that one runner runs."""

    jobs: list[Job]
    runner: str | list[str]
    shard: str = ""
    """`K/N` for a share of a wheel's files, or the one platform that its images are built for."""

    @property
    def is_part(self) -> bool:
        return self.shard in SPLIT_PLATFORMS

    @cached_property
    def id(self) -> str:
        """The name of its artifact and its cache, which stays the same when cells are added."""
        groups = (job.placement.cache_group for job in self.jobs if job.placement.cache_group)
        key = make_key(next(groups, self.jobs[0].id))[:12]
        part = self.shard.removeprefix("linux/").replace("/", "of")
        return f"shard-{key}-{part}" if part else f"result-{key}"

    def to_json(self) -> dict[str, object]:
        name = self.jobs[0].title
        if len(self.jobs) > 1:
            name += f" and {len(self.jobs) - 1} more"
        if self.shard:
            name += f", {self.shard}" if self.is_part else f", shard {self.shard}"
        return {"name": name, "job": ",".join(job.id for job in self.jobs), "runner": self.runner}


def github_outputs(project: Project, plan: Plan, ticket: Ticket) -> dict[str, str]:
    """Return the values for `GITHUB_OUTPUT`, each as one line of JSON."""
    runners = _runners(project, plan)
    if runners != project.config.ci.runners:
        ticket = msgspec.structs.replace(ticket, require_gpus=False)
    parse_duration(project.config.ci.deadline, f"{TABLE}.ci.deadline")
    layout = _Layout(project, plan, runners)
    flat = [entry.to_json() for entry in layout.in_one_stage()]
    outputs = {
        "any": bool(flat),
        "matrix": {"include": flat},
        "stages": layout.in_stages(),
        "publish": any(job.placement.releases for job in plan.jobs),
        "ticket": msgspec.to_builtins(ticket),
    }
    return {name: json.dumps(value) for name, value in outputs.items()}


def _runners(project: Project, plan: Plan) -> Runners:
    """Return the runner labels to use.

    A fork's pull request gets only GitHub's own runners, unless the target branch allows more.
    """
    runners = project.config.ci.runners
    if not is_from_fork():
        return runners
    before = config_at(project, plan.base) if plan.base else None
    if before and before.ci.self_hosted_forks:
        return runners
    labels = msgspec.structs.asdict(runners).items()
    return Runners(**{k: v for k, v in labels if isinstance(v, str) and _HOSTED.fullmatch(v)})


class _Layout:
    """Assigns a plan's jobs to runners, and the runners to stages."""

    def __init__(self, project: Project, plan: Plan, runners: Runners) -> None:
        self._project = project
        self._runners = runners
        self._jobs = distributed_jobs(plan)
        self._positions = {job.id: position for position, job in enumerate(self._jobs)}
        self._cache_fillers = cache_fillers(self._jobs)

    def in_one_stage(self) -> list[_Entry]:
        """Return entries that can all run at once, since each holds all that its jobs need."""
        groups = self._by_kernels()
        groups.join_needs(unless=lambda *_: False)
        return _packed([self._entry(jobs) for jobs in groups.listed()])

    def in_stages(self) -> list[dict[str, object] | None]:
        """Return a matrix for each stage, or None for an empty one, which GitHub refuses."""
        groups = self._by_kernels()
        groups.join_needs(
            unless=lambda job, need: (
                need.placement.portable
                and (
                    job.placement.collects
                    or self._kind_of_runner(job) != self._kind_of_runner(need)
                )
            )
        )
        depths = self._depths(groups)
        stages: list[list[_Entry]] = [[] for _ in range(_STAGES)]
        for jobs in groups.listed():
            stages[0] += [shard for job in jobs for shard in self._shards(job)]
            stages[0] += self._parts(jobs)
            stages[depths[groups.leader(jobs[0].id)]].append(self._entry(jobs))
        stages = [_packed(entries) for entries in stages]
        makers: dict[str, list[_Entry]] = {}
        for entry in (entry for entries in stages for entry in entries):
            for job in entry.jobs[-1:] if entry.shard and not entry.is_part else entry.jobs:
                makers.setdefault(job.id, []).append(entry)
        return [{"include": [self._to_json(e, makers) for e in s]} if s else None for s in stages]

    def _by_kernels(self) -> Groups:
        """Return groups in which the jobs that compile the same device code are together."""
        groups = Groups(self._jobs)
        for id, filler in self._cache_fillers.items():
            groups.join(filler.id, id)
        return groups

    def _depths(self, groups: Groups) -> dict[str, int]:
        """Return each group's stage, by its leader.

        A group that would come after the last stage joins the group that it needs.
        """
        depths = {groups.leader(job.id): 0 for job in self._jobs}
        later = (job for job in self._jobs if job.placement.parts or self._shards(job))
        depths |= {groups.leader(job.id): 1 for job in later}
        links = [(job.id, need) for job in self._jobs for need in job.needs]
        is_settled = False
        while not is_settled:
            is_settled = True
            for id, need in links:
                own, other = groups.leader(id), groups.leader(need)
                if own == other or depths[own] > depths[other]:
                    continue
                is_settled = False
                if depths[other] + 1 < _STAGES:
                    depths[own] = depths[other] + 1
                else:
                    groups.join(need, id)
        return depths

    def _shards(self, job: Job) -> list[_Entry]:
        """Return the entries that compile a job's files ahead of it, if it is sharded."""
        count = job.placement.shards if self._cache_fillers.get(job.id) is job else 1
        if count == 1:
            return []
        jobs = self._with_needs([job])
        return [_Entry(jobs, self._entry(jobs).runner, f"{k + 1}/{count}") for k in range(count)]

    def _parts(self, jobs: list[Job]) -> list[_Entry]:
        """Return the entries that each build one platform of a group's images ahead of it."""
        runners = zip(SPLIT_PLATFORMS, (self._runners.cpu, self._runners.arm), strict=True)
        return [
            _Entry(self._with_needs(split), runner, platform)
            for platform, runner in runners
            if (split := [job for job in jobs if platform in job.placement.parts])
        ]

    def _with_needs(self, jobs: list[Job]) -> list[Job]:
        """Return some jobs and all that they need, in the plan's order."""
        found, pending = set(), [job.id for job in jobs]
        while pending:
            position = self._positions[pending.pop()]
            if position not in found:
                found.add(position)
                pending += self._jobs[position].needs
        return [self._jobs[position] for position in sorted(found)]

    def _kind_of_runner(self, job: Job) -> str:
        if job.placement.platforms == (docker_platform("aarch64"),):
            return "arm"
        demand = job.placement.gpus
        return "gpu" if demand and demand.most and self._runners.gpu else "cpu"

    def _entry(self, jobs: list[Job]) -> _Entry:
        kinds = set(map(self._kind_of_runner, jobs))
        kind = next(kind for kind in ("arm", "gpu", "cpu") if kind in kinds)
        return _Entry(jobs, getattr(self._runners, kind))

    def _to_json(self, entry: _Entry, makers: dict[str, list[_Entry]]) -> dict[str, object]:
        """Return a staged entry. Its `takes` is the pattern of the artifacts to download."""
        ids = [] if entry.shard else [id for job in entry.jobs for id in (job.id, *job.needs)]
        own = {job.id for job in entry.jobs}
        names = [
            name
            for name in dict.fromkeys(
                maker.id for id in ids for maker in makers[id] if id in own or not maker.shard
            )
            if name != entry.id
        ]
        takes = "{" + ",".join(names) + "}" if len(names) > 1 else "".join(names)
        more = {"id": entry.id, "shard": entry.shard, "takes": takes}
        return entry.to_json() | more | {"deadline": self._project.config.ci.deadline}


def _packed(entries: list[_Entry]) -> list[_Entry]:
    """Fit entries into GitHub's limit, by joining the smallest neighbours that share a runner."""
    left = dict(enumerate(entries))
    # The entries of each runner form a linked list, and the heap holds its neighbouring pairs.
    previous: dict[int, int | None] = {}
    following: dict[int, int | None] = {}
    pairs: list[tuple[int, int, int]] = []

    def link(first: int | None, second: int | None) -> None:
        if first is not None:
            following[first] = second
        if second is not None:
            previous[second] = first
        if first is not None and second is not None:
            heapq.heappush(pairs, (len(left[first].jobs) + len(left[second].jobs), first, second))

    last: dict[str, int] = {}
    for index, entry in left.items():
        if not entry.shard:
            link(last.get(str(entry.runner)), index)
            last[str(entry.runner)] = index
    while len(left) > _MOST_ENTRIES:
        if not pairs:
            raise ConfigError(f"a stage holds {_MOST_ENTRIES} runners at most. Lower the shards.")
        size, first, second = heapq.heappop(pairs)
        is_current = first in left and second in left
        if is_current and size == len(left[first].jobs) + len(left[second].jobs):
            left[first].jobs += left.pop(second).jobs
            link(previous[first], first)
            link(first, following.get(second))
    return list(left.values())
