"""What came of each job, and the format of `report.json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from .formats import Document
from .plan import Job, JobInfo

Status = Literal["passed", "failed", "timeout", "skipped", "blocked"]

FAILURES = ("failed", "timeout")


class Outcome(NamedTuple):
    """What a kind's runner returns for one job."""

    status: Status
    detail: str
    up_to_date: bool = False
    """The job was skipped, but its result is there for the jobs that need it."""
    attempts: int = 0
    """How often its script was started."""
    counts: dict[str, int] | None = None
    """How many of its script's tests had each outcome, if the script ran a suite."""


class ImageSummary(msgspec.Struct, kw_only=True, omit_defaults=True):
    digest: str | None
    """None unless the image is in a registry."""
    id: str | None = None
    """The engine's id of an image that is in no registry."""
    size: int
    reused: bool


class ShardSummary(msgspec.Struct):
    index: int
    count: int
    files: list[str]


class JobDetails(msgspec.Struct):
    """The optional report fields that a job fills in while it runs."""

    pins: dict[str, str] = {}
    image: ImageSummary | None = None
    pushed: list[str] = []
    shard: ShardSummary | None = None


class JobRecord(JobInfo, kw_only=True):
    """A job's entry in the report. docs/commands.md describes each field."""

    status: Status
    detail: str
    seconds: float
    log: str | None
    repeat: str
    gpus: int
    up_to_date: bool = False
    attempts: int = 0
    flaky: bool = False
    warnings: list[str] = msgspec.field(default_factory=list)
    pins: dict[str, str] = msgspec.field(default_factory=dict)
    image: ImageSummary | None = None
    pushed: list[str] = msgspec.field(default_factory=list)
    shard: ShardSummary | None = None
    compiles: dict[str, dict[str, int]] = msgspec.field(default_factory=dict)
    not_cached: dict[str, str] = msgspec.field(default_factory=dict)
    real_headers: dict[str, str] = msgspec.field(default_factory=dict)

    @property
    def is_ok(self) -> bool:
        """Whether the run can still succeed: the job passed or was skipped."""
        return self.status in ("passed", "skipped")

    @property
    def shown_status(self) -> str:
        """The status, with "up to date" and "flaky" told apart from "skipped" and "passed"."""
        if self.up_to_date:
            return "up to date"
        return "flaky" if self.flaky else self.status


class JobResult(NamedTuple):
    job: Job
    record: JobRecord


@dataclass(frozen=True)
class RunResult:
    """What came of a session."""

    jobs: list[JobResult]
    wheels: dict[str, Path]
    """The wheel that each job built or found up to date, by the job's id."""

    @property
    def succeeded(self) -> bool:
        """Whether every job passed or was skipped."""
        return all(record.is_ok for _, record in self.jobs)


class Report(Document):
    jobs: list[JobRecord]
