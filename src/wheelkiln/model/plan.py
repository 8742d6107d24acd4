"""The plan: plain data that says what to run, where, and why."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import msgspec

from wheelkiln.errors import ConfigError

SPLIT_PLATFORMS = ("linux/amd64", "linux/arm64")
"""The platforms that have runners of their own."""


class GpuDemand(NamedTuple):
    least: int
    most: int


class Placement(NamedTuple):
    """What decides where and when a job can run. Schedulers read this, and never a job's kind."""

    gpus: GpuDemand | None = None
    """Set for a job that runs a user's script."""
    time_limit: float | None = None
    """The seconds that all attempts of that script may take."""
    platforms: tuple[str, ...] = ()
    """The Docker platforms that it is for. Empty means any."""
    portable: bool = False
    """Another machine can use its result."""
    on_shared_disk: bool = False
    """A machine that shares the checkout and the cache can use its result."""
    cache_group: Hashable = None
    """Jobs of one group compile the same device code, so they should share a machine."""
    shards: int = 1
    """Over how many machines the first job of a cache group spreads its compiles."""
    parts: tuple[str, ...] = ()
    """The platforms that other runners build ahead of it, each on its own kind of machine."""
    collects: bool = False
    """It takes results from many machines, so it doesn't pull the jobs that it needs onto one."""
    releases: bool = False
    """It needs upload credentials, so it runs where the results are gathered."""
    waits_for_all: bool = False
    """It starts after every other job, and any failure blocks it."""


class JobInfo(msgspec.Struct, omit_defaults=True):
    """The fields of a job that `invoke plan --json` and the report show."""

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


class Job(JobInfo, kw_only=True):
    title: str
    """The job's name in tables and messages."""
    placement: Placement = Placement()
    verifies: str | None = None
    """For a test, the id of the job whose result it tests."""
    wheel: str | None = None
    """For a wheel's test, the id of the job that builds its cell. A merged wheel holds that one."""
    builder: str | None = None
    """For a wheel, the id of the job that makes the image in which it is built."""
    on_demand: bool = False
    """It runs only if a planned job needs it, or if the job that it verifies is planned."""

    def info(self) -> dict[str, Any]:
        """Return the values of its `JobInfo` fields."""
        return {name: getattr(self, name) for name in JobInfo.__struct_fields__}


class Skipped(NamedTuple):
    """Something that is configured, and is not run."""

    kind: str
    name: str
    reason: str
    title: str
    cell: dict[str, str] | None = None
    """Set for a cell that was dropped because it can't exist."""
    quiet: bool = False
    """Only the plan and the summary list it; a run doesn't announce it."""

    def to_json(self) -> dict[str, object]:
        fields: dict[str, object] = {"kind": self.kind, "name": self.name, "reason": self.reason}
        return fields if self.cell is None else fields | {"cell": self.cell}


class Plan(msgspec.Struct):
    base: str | None = None
    head: str | None = None
    jobs: list[Job] = []
    """Each job comes after the jobs that it needs."""
    skipped: list[Skipped] = []
    warnings: list[str] = []

    def only(self, ids: Iterable[str]) -> "Plan":
        """Return a plan with these jobs, and the jobs that they need."""
        wanted = set(ids)
        if unknown := wanted.difference(job.id for job in self.jobs):
            raise ConfigError(
                f"no job has the id {min(unknown)!r}. `invoke plan --all --json` lists them."
            )
        for job in reversed(self.jobs):
            if job.id in wanted:
                wanted.update(job.needs)
        return msgspec.structs.replace(self, jobs=[job for job in self.jobs if job.id in wanted])

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "base": self.base,
            "head": self.head,
            "jobs": msgspec.to_builtins([JobInfo(**job.info()) for job in self.jobs]),
            "skipped": [entry.to_json() for entry in self.skipped],
        }
