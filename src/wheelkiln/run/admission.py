"""Decides which of the ready jobs may start now."""

import math
from collections.abc import Collection, Mapping

from wheelkiln.accelerators.cuda.devices import GpuSearch, find_gpus
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.reservations import reserve_gpus
from wheelkiln.launcher.api import GIB, Machine
from wheelkiln.model.plan import GpuDemand
from wheelkiln.model.results import Outcome
from wheelkiln.system.units import counted


class Admission:
    """Shares the machine's GPUs, and its room for other jobs, among one run's jobs.

    A script gets its maximum of GPUs, or all that the machine has, and waits until they are free.
    """

    def __init__(self, demands: Mapping[str, GpuDemand], require_gpus: bool) -> None:
        self._demands = demands
        self._require_gpus = require_gpus
        self._found = find_gpus() if any(d.most for d in demands.values()) else GpuSearch([])
        self._total = len(self._found.gpus)
        self._gpu_counts = {id: min(demand.most, self._total) for id, demand in demands.items()}
        self._jobs_without_gpus = _jobs_at_once()

    def in_order(
        self, job_contexts: list[JobContext], seconds: Mapping[str, float]
    ) -> list[JobContext]:
        """Return the jobs in starting order: builds as planned, then scripts, the longest first.

        Of equally long scripts, the one with the most GPUs goes first.
        """
        builds = [a for a in job_contexts if a.job.id not in self._gpu_counts]
        scripts = [a for a in job_contexts if a.job.id in self._gpu_counts]
        # A script that has never run may be long, and a long one must not start last.
        scripts.sort(key=lambda a: (-seconds.get(a.job.id, math.inf), -self._gpu_counts[a.job.id]))
        return builds + scripts

    def refusal(self, job_context: JobContext) -> Outcome | None:
        """Return the outcome of a job that needs more GPUs than there are, or else None."""
        least = self._demands.get(job_context.job.id, GpuDemand(0, 0)).least
        if least <= self._total:
            return None
        available = self._total or f"none ({self._found.why_none})"
        detail = f"it needs {counted(least, 'GPU')}, and this run has {available}"
        if self._require_gpus:
            return Outcome("failed", f"{detail}. Use more GPUs, or --no-require-gpus to skip it.")
        return Outcome("skipped", detail)

    def admit(self, job_context: JobContext, running: Collection[JobContext]) -> bool:
        """Return whether the job may start now. If so, its GPUs are reserved for it."""
        count = self._gpu_counts.get(job_context.job.id, 0)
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


def _jobs_at_once() -> int:
    """Return how many jobs without GPUs may run at once.

    There must be enough to keep the compilers busy while some jobs install, wait for a cache hit,
    or check. Leases limit the compilers; this limits the rest, such as each build's torch.
    """
    machine = Machine()
    return max(1, min(max(4, machine.cores() // 2), machine.memory().available // (3 * GIB)))
