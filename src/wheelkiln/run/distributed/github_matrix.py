"""Turns a plan into the outputs of a GitHub job: matrices whose entries each name a runner."""

import heapq
import json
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

from .groups import Groups, cache_fillers, distributed_jobs, shards_of
from .labels import hosted_runners

_MOST_ENTRIES = 256
_STAGES = 3
"""A workflow's jobs are fixed, so a plan gets this many stages: shards, builds and GPU tests."""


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
    return hosted_runners(runners)


class _Layout:
    """Assigns a plan's jobs to runners, and the runners to stages."""

    def __init__(self, project: Project, plan: Plan, runners: Runners) -> None:
        self._deadline = project.config.ci.deadline
        self._plan = plan
        self._runners = runners
        self._jobs = distributed_jobs(plan)
        self._fillers = cache_fillers(self._jobs)

    def in_one_stage(self) -> list[_Entry]:
        """Return entries that can all run at once, since each holds all that its jobs need."""
        groups = self._by_kernels()
        groups.join_needs(unless=lambda *_: False)
        return _packed([_Entry(jobs, self._runner(jobs)) for jobs in groups.listed()])

    def in_stages(self) -> list[dict[str, object] | None]:
        """Return a matrix for each stage, or None for an empty one, which GitHub refuses."""
        groups = self._by_kernels()
        groups.join_needs(unless=self._can_run_apart)
        depths = self._depths(groups)
        stages: list[list[_Entry]] = [[] for _ in range(_STAGES)]
        for jobs in groups.listed():
            stages[0] += [shard for job in jobs for shard in self._shards(job)]
            stages[0] += self._parts(jobs)
            stages[depths[groups.leader(jobs[0].id)]].append(_Entry(jobs, self._runner(jobs)))
        stages = [_packed(entries) for entries in stages]

        makers: dict[str, list[_Entry]] = {}
        for entry in (entry for entries in stages for entry in entries):
            for job in entry.jobs[-1:] if entry.shard and not entry.is_part else entry.jobs:
                makers.setdefault(job.id, []).append(entry)
        return [{"include": [self._to_json(e, makers) for e in s]} if s else None for s in stages]

    def _can_run_apart(self, job: Job, need: Job) -> bool:
        """Return whether a job takes a needed job's result from another runner."""
        wants_another_runner = self._kind_of_runner(job) != self._kind_of_runner(need)
        return need.placement.portable and (job.placement.collects or wants_another_runner)

    def _by_kernels(self) -> Groups:
        """Return groups in which the jobs that compile the same device code are together."""
        groups = Groups(self._jobs)
        for id, filler in self._fillers.items():
            groups.join(filler.id, id)
        return groups

    def _depths(self, groups: Groups) -> dict[str, int]:
        """Return each group's stage, by its leader.

        A group that would come after the last stage joins the group that it needs.
        """
        depths = {groups.leader(job.id): 0 for job in self._jobs}
        later = (job for job in self._jobs if job.placement.parts or shards_of(job, self._fillers))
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
        entries = []
        for index, count in shards_of(job, self._fillers):
            jobs = self._plan.only([job.id]).jobs
            entries.append(_Entry(jobs, self._runner(jobs), f"{index}/{count}"))
        return entries

    def _parts(self, jobs: list[Job]) -> list[_Entry]:
        """Return the entries that each build one platform of a group's images ahead of it."""
        entries, runners = [], (self._runners.cpu, self._runners.arm or self._runners.cpu)
        for platform, runner in zip(SPLIT_PLATFORMS, runners, strict=True):
            if split := [job.id for job in jobs if platform in job.placement.parts]:
                entries.append(_Entry(self._plan.only(split).jobs, runner, platform))
        return entries

    def _kind_of_runner(self, job: Job) -> str:
        # With no Arm runner, the wheels are cross-built.
        if job.placement.platforms == (docker_platform("aarch64"),) and self._runners.arm:
            return "arm"
        demand = job.placement.gpus
        return "gpu" if demand and demand.most and self._runners.gpu else "cpu"

    def _runner(self, jobs: list[Job]) -> str | list[str]:
        kinds = set(map(self._kind_of_runner, jobs))
        if "arm" in kinds:
            return self._runners.arm
        return self._runners.gpu if "gpu" in kinds else self._runners.cpu

    def _to_json(self, entry: _Entry, makers: dict[str, list[_Entry]]) -> dict[str, object]:
        """Return a staged entry. Its `takes` is the pattern of the artifacts to download."""
        taken = []
        for job in [] if entry.shard else entry.jobs:
            taken += makers[job.id]
            taken += [maker for need in job.needs for maker in makers[need] if not maker.shard]
        names = list(dict.fromkeys(maker.id for maker in taken if maker is not entry))

        takes = "{" + ",".join(names) + "}" if len(names) > 1 else "".join(names)
        more = {"id": entry.id, "shard": entry.shard, "takes": takes, "deadline": self._deadline}
        return entry.to_json() | more


def _packed(entries: list[_Entry]) -> list[_Entry]:
    """Fit entries into GitHub's limit, by joining the smallest two that have the same runner."""
    left = dict(enumerate(entries))
    by_size = sorted((len(entry.jobs), index) for index, entry in left.items() if not entry.shard)
    smallest_by_runner: dict[str, int] = {}
    while len(left) > _MOST_ENTRIES:
        if not by_size:
            raise ConfigError(f"a stage holds {_MOST_ENTRIES} runners at most. Lower the shards.")
        _, index = heapq.heappop(by_size)
        runner = str(left[index].runner)
        if (other := smallest_by_runner.pop(runner, None)) is None:
            smallest_by_runner[runner] = index
        else:
            left[other].jobs += left.pop(index).jobs
            heapq.heappush(by_size, (len(left[other].jobs), other))
    return list(left.values())
