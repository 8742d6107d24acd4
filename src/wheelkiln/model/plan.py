"""The plan: plain data that says what to run, and why."""

from typing import Any, NamedTuple

import msgspec

from wheelkiln.errors import ConfigError


class GpuDemand(NamedTuple):
    least: int
    most: int


class Job(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    kind: str
    name: str
    cell: dict[str, str]
    needs: list[str]
    reason: str
    conditional: bool = False
    """Only an index or a registry can tell whether there is anything to do."""
    version: str | None = None
    tags: list[str] | None = None


class Skipped(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    name: str
    reason: str
    cell: dict[str, str] | None = None


class Plan(msgspec.Struct):
    base: str | None = None
    head: str | None = None
    jobs: list[Job] = []
    skipped: list[Skipped] = []
    warnings: list[str] = []
    gpus: dict[str, GpuDemand] = {}
    """By job id, for the jobs that run a user's script."""
    time_limits: dict[str, float] = {}
    """For the same jobs: the seconds that all attempts may take."""
    portable: set[str] = msgspec.field(default_factory=set)
    """Jobs whose results another machine can use."""
    for_arm: set[str] = msgspec.field(default_factory=set)
    everything: str | None = None
    """Why every job is selected, if it is."""
    final: str | None = None
    """A job that can't be undone, so that it waits for every other, and any failure blocks it."""

    def add_script(self, job: Job, gpus: GpuDemand, seconds: float) -> None:
        self.jobs.append(job)
        self.gpus[job.id], self.time_limits[job.id] = gpus, seconds

    def sort(self) -> None:
        """Each job comes after those that it needs; the order is kept otherwise."""
        jobs = {job.id: job for job in self.jobs}
        placed: dict[str, Job] = {}

        def place(id: str, above: tuple[str, ...]) -> None:
            if id in above:
                cycle = " -> ".join(
                    f"the {jobs[i].kind} {jobs[i].name}" for i in (*above[above.index(id) :], id)
                )
                raise ConfigError(f"there is a cycle: {cycle}. Remove one of these links.")
            if id not in placed:
                for need in jobs[id].needs:
                    place(need, (*above, id))
                placed[id] = jobs[id]

        for id in jobs:
            place(id, ())
        self.jobs = list(placed.values())

    def only(self, ids: list[str]) -> "Plan":
        """These jobs, and those that they need."""
        wanted = set(ids)
        if unknown := wanted.difference(job.id for job in self.jobs):
            raise ConfigError(
                f"no job has the id {min(unknown)!r}. `invoke plan --all --json` lists them."
            )
        # A job comes after those that it needs.
        for job in reversed(self.jobs):
            if job.id in wanted:
                wanted.update(job.needs)
        return msgspec.structs.replace(self, jobs=[job for job in self.jobs if job.id in wanted])

    def to_json(self) -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        return {"schema": 1, **{key: fields[key] for key in ("base", "head", "jobs", "skipped")}}
