"""Decides which of the ready jobs may start now."""

import json
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from wheelkiln.accelerators.cuda.devices import GpuSearch, find_gpus
from wheelkiln.config.request import Request
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.reservations import reserve_gpus
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.launcher.api import GIB, Machine
from wheelkiln.model.plan import Job
from wheelkiln.model.results import JobRecord, Outcome
from wheelkiln.repo.ci_event import read_event
from wheelkiln.system.files import write_json
from wheelkiln.system.hashing import make_key
from wheelkiln.system.units import counted


class Admission:
    """Shares the machine's GPUs, and its room for other jobs, among one run's jobs.

    A script gets its maximum of GPUs, or all that the machine has, and waits until they are free.
    """

    def __init__(self, jobs: list[Job], run_context: RunContext) -> None:
        self._require_gpus = _requires_gpus(run_context.request)
        wants_gpus = any(job.placement.gpus and job.placement.gpus.most for job in jobs)
        self._found = find_gpus() if wants_gpus else GpuSearch([])
        self._total = len(self._found.gpus)
        self._jobs_without_gpus = _jobs_at_once()
        name = make_key(str(run_context.project.root))[:16]
        self._times_file = run_context.cache.times / f"{name}.json"

    def in_order(self, jobs: list[Job]) -> list[Job]:
        """Return the jobs in starting order: builds as planned, then scripts, the longest first.

        Of equally long scripts, the one with the most GPUs goes first.
        """
        builds = [job for job in jobs if not job.placement.gpus]
        scripts = [job for job in jobs if job.placement.gpus]
        seconds = _read_times(self._times_file)
        # A script that has never run may be long, and a long one must not start last.
        scripts.sort(key=lambda job: (-seconds.get(job.id, math.inf), -self._gpu_count(job)))
        return builds + scripts

    def save_times(self, records: Iterable[JobRecord]) -> None:
        """Remember how long each script took, for the next run's order."""
        # A script that failed early says little about how long it takes.
        timed = [r for r in records if r.attempts and r.status in ("passed", "timeout")]
        if seconds := {record.id: record.seconds / record.attempts for record in timed}:
            with suppress(OSError):
                self._times_file.parent.mkdir(parents=True, exist_ok=True)
                write_json(self._times_file, _read_times(self._times_file) | seconds)

    def refusal(self, job: Job) -> Outcome | None:
        """Return the outcome of a job that needs more GPUs than there are, or else None."""
        least = job.placement.gpus.least if job.placement.gpus else 0
        if least <= self._total:
            return None
        available = self._total or f"none ({self._found.why_none})"
        detail = f"it needs {counted(least, 'GPU')}, and this run has {available}"
        if self._require_gpus:
            return Outcome("failed", f"{detail}. Use more GPUs, or --no-require-gpus to skip it.")
        return Outcome("skipped", detail)

    def admit(self, job_context: JobContext, running: Collection[JobContext]) -> bool:
        """Return whether the job may start now. If so, its GPUs are reserved for it."""
        count = self._gpu_count(job_context.job)
        if not count:
            without_gpus = [other for other in running if not other.reservation.gpus]
            return len(without_gpus) < self._jobs_without_gpus

        taken = {gpu for other in running for gpu in other.reservation.gpus}
        free = [gpu for gpu in self._found.gpus if gpu not in taken]
        if len(free) < count:
            return False
        if reservation := reserve_gpus(free, count):
            job_context.reservation = reservation
        else:
            job_context.terminal.say_once("waiting for GPUs that another run is using")
        return reservation is not None

    def _gpu_count(self, job: Job) -> int:
        return min(job.placement.gpus.most, self._total) if job.placement.gpus else 0


def _requires_gpus(request: Request) -> bool:
    """Return whether too few GPUs fail a job: as the flag or the ticket says, else only in CI."""
    ticket = request.distribution.ticket
    if request.run.require_gpus is not None:
        return request.run.require_gpus
    if ticket and ticket.require_gpus is not None:
        return ticket.require_gpus
    return read_event() is not None


def _read_times(path: Path) -> dict[str, float]:
    """Return scripts' seconds by job id. They are only a hint, so a damaged file is ignored."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {id: float(time) for id, time in json.loads(path.read_bytes()).items()}
    return {}


def _jobs_at_once() -> int:
    """Return how many jobs without GPUs may run at once.

    There must be enough to keep the compilers busy while some jobs install, wait for a cache hit,
    or check. Leases limit the compilers; this limits the rest, such as each build's torch.
    """
    machine = Machine()
    return max(1, min(max(4, machine.cores() // 2), machine.memory().available // (3 * GIB)))
