"""Which of the jobs that are ready may start now."""

import math
from collections.abc import Collection, Mapping

from wheelkiln.accelerators.cuda.devices import GpuSearch, find_gpus
from wheelkiln.launcher.api import GIB, Machine
from wheelkiln.model.plan import GpuDemand
from wheelkiln.model.results import Outcome

from .job_context import JobContext
from .reservations import reserve_gpus


class Admission:
    """A script gets as many GPUs as it may have and the machine has, however long that takes."""

    def __init__(self, demands: Mapping[str, GpuDemand], require_gpus: bool) -> None:
        self._demands = demands
        self._require_gpus = require_gpus
        self._found = find_gpus() if any(d.most for d in demands.values()) else GpuSearch([])
        self._total = len(self._found.gpus)
        self._widths = {id: min(demand.most, self._total) for id, demand in demands.items()}
        self._jobs_without_gpus = _jobs_at_once()

    def in_order(
        self, activities: list[JobContext], seconds: Mapping[str, float]
    ) -> list[JobContext]:
        """Builds as planned, then scripts: the longest first, and of equals the widest."""
        builds = [a for a in activities if a.job.id not in self._widths]
        scripts = [a for a in activities if a.job.id in self._widths]
        # One that has never run may be long, and a long one must not start last.
        scripts.sort(key=lambda a: (-seconds.get(a.job.id, math.inf), -self._widths[a.job.id]))
        return builds + scripts

    def refusal(self, job_context: JobContext) -> Outcome | None:
        least = self._demands.get(job_context.job.id, GpuDemand(0, 0)).least
        if least <= self._total:
            return None
        has = self._total or f"none ({self._found.why_none})"
        detail = f"it needs {least} GPU{'s' * (least != 1)}, and this run has {has}"
        if self._require_gpus:
            return Outcome("failed", f"{detail}. Use more GPUs, or --no-require-gpus to skip it.")
        return Outcome("skipped", detail)

    def admit(self, job_context: JobContext, running: Collection[JobContext]) -> bool:
        width = self._widths.get(job_context.job.id, 0)
        if not width:
            return sum(not other.reservation.gpus for other in running) < self._jobs_without_gpus
        ours = {gpu for other in running for gpu in other.reservation.gpus}
        free = [gpu for gpu in self._found.gpus if gpu not in ours]
        if len(free) < width:
            return False
        if reservation := reserve_gpus(free, width):
            job_context.reservation = reservation
        else:
            job_context.terminal.say_once("waiting for GPUs that another run is using")
        return reservation is not None


def _jobs_at_once() -> int:
    """Enough to keep the compilers fed while some jobs install, wait for a hit, or check.

    Leases limit the compilers; this limits what runs beside them, such as each build's torch.
    """
    machine = Machine()
    return max(1, min(max(4, machine.cores() // 2), machine.memory().available // (3 * GIB)))
