"""Groups the jobs that must share a machine."""

from collections.abc import Callable, Hashable, Iterable

from wheelkiln.model.plan import Job, Plan


class Groups:
    """A partition of jobs, kept as a union-find structure."""

    def __init__(self, jobs: list[Job]) -> None:
        self.jobs = {job.id: job for job in jobs}
        self._leaders = {id: id for id in self.jobs}

    def leader(self, id: str) -> str:
        """Return the id that stands for a job's group."""
        while self._leaders[id] != id:
            self._leaders[id] = self._leaders[self._leaders[id]]
            id = self._leaders[id]
        return id

    def join(self, one: str, other: str) -> None:
        """Merge two jobs' groups. The first job's leader stays."""
        self._leaders[self.leader(other)] = self.leader(one)

    def join_needs(self, unless: Callable[[Job, Job], bool]) -> None:
        """Put each job with the jobs that it needs, except where `unless(job, need)` holds."""
        for job in self.jobs.values():
            for need in job.needs:
                if not unless(job, self.jobs[need]):
                    self.join(need, job.id)

    def listed(self) -> list[list[Job]]:
        """Return the groups, and the jobs in each, in the plan's order."""
        members: dict[str, list[Job]] = {}
        for job in self.jobs.values():
            members.setdefault(self.leader(job.id), []).append(job)
        return list(members.values())


def distributed_jobs(plan: Plan) -> list[Job]:
    """Return the jobs that may be sent to other machines: all but the release."""
    return [job for job in plan.jobs if not job.placement.releases]


def cache_fillers(jobs: Iterable[Job]) -> dict[str, Job]:
    """Return, for each job that has a cache group, the group's first job, which fills the cache."""
    first: dict[Hashable, Job] = {}
    return {
        job.id: first.setdefault(job.placement.cache_group, job)
        for job in jobs
        if job.placement.cache_group
    }


def shards_of(job: Job, fillers: dict[str, Job]) -> list[tuple[int, int]]:
    """Return the shards that compile a job's files ahead of it. Only a cache's filler has any."""
    count = job.placement.shards if fillers.get(job.id) is job else 1
    return [(index + 1, count) for index in range(count)] if count > 1 else []
