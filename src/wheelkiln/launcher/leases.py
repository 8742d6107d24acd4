"""Starts a compile step only when a core and enough memory are free, across all builds here.

Each running step holds a lease: a locked file that says how much more memory the step is expected
to allocate. Memory that steps have already allocated, like that of other programs, needs no lease,
because it is already subtracted from the machine's available memory.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Callable, NamedTuple

from .locks import queue_lock
from .machine import GIB, Machine, Memory
from .settings import Settings

_POLL_SECONDS = 0.02
_REQUEUE_SECONDS = 0.3
# For this long, smaller steps may overtake a step that waits for memory. After that they queue
# behind it.
_OVERTAKING_SECONDS = 120


class Claim(NamedTuple):
    """The bytes of memory that a step expects to allocate, and whether it must run alone."""

    memory: int
    alone: bool = False


def fits(claim: Claim, running: list[Claim], cores: int, memory: Memory) -> bool:
    """Return whether a step with this claim may start beside the `running` steps.

    A step always fits on an idle machine, however large its claim, so the build never stalls.
    """
    if not running:
        return True
    if claim.alone or len(running) >= cores or any(other.alone for other in running):
        return False
    headroom = min(max(memory.total // 20, GIB // 4), 4 * GIB)
    return claim.memory + sum(other.memory for other in running) + headroom <= memory.available


def leases_for(settings: Settings) -> Leases:
    """Return the machine's leases, as the run with these settings sees them."""
    return Leases(os.path.join(settings.machine, "leases"), settings.cores, run=settings.run)


class Lease:
    """The lease file of one running step."""

    def __init__(self, descriptor: int, claim: Claim) -> None:
        self._descriptor = descriptor
        self._claim = claim

    def report(self, resident: int) -> None:
        """Write how much more the step is expected to allocate, now that it uses `resident`."""
        # A step that has outgrown its estimate is likely to go on growing.
        expected = max(self._claim.memory, resident * 5 // 4)
        alone = b"1" if self._claim.alone else b"0"
        record = b"%20d %s" % (expected - resident, alone)
        os.pwrite(self._descriptor, record, 0)


class Leases:
    """Grants leases from a folder that all launchers on the machine share.

    `cores` limits the steps of the run named `run`. The machine's cores limit those of all runs.
    """

    def __init__(
        self, folder: str, cores: int = 0, machine: Machine | None = None, run: str = ""
    ) -> None:
        self._folder = folder
        self._machine = machine or Machine()
        self._cores = self._machine.cores()
        self._own_cores = min(cores or self._cores, self._cores)
        self._suffix = f"-{run}.lease"
        os.makedirs(folder, exist_ok=True)

    @contextmanager
    def hold(self, estimate: Callable[[], Claim], *, is_check: bool = False) -> Iterator[Lease]:
        """Wait until the step fits, then hold a lease for the duration of the `with` block.

        `estimate` is called again on every try, because steps that ended meanwhile may have
        recorded a better figure. A build's compiler checks are short and run one after another.
        So that they don't each wait for a long compile, they have their own queue and a spare core.
        """
        path = os.path.join(self._folder, os.urandom(8).hex() + self._suffix)
        overtaking_ends = time.monotonic() + _OVERTAKING_SECONDS
        spare = int(is_check and self._own_cores == self._cores)
        queue = os.path.join(self._folder, "checks" if spare else "queue")
        descriptor = None
        try:
            while descriptor is None:
                # Only the step at the head of a queue polls.
                with queue_lock(queue), self._room(estimate, overtaking_ends, spare) as claim:
                    if claim:
                        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
                        fcntl.flock(descriptor, fcntl.LOCK_EX)
                        lease = Lease(descriptor, claim)
                        lease.report(0)
                if descriptor is None:
                    time.sleep(_REQUEUE_SECONDS)
            yield lease
        finally:
            if descriptor is not None:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                os.close(descriptor)

    @contextmanager
    def _room(
        self, estimate: Callable[[], Claim], overtaking_ends: float, spare: int
    ) -> Iterator[Claim | None]:
        """Wait until the step fits and yield its claim, or yield None to let others overtake.

        No other lease is created or removed as stale while a claim is yielded.
        """
        cores, own_cores = self._cores + spare, self._own_cores + spare
        while True:
            with queue_lock(os.path.join(self._folder, "admission")):
                running = self._running_claims(remove_stale=True)
                if len(running) < cores:
                    if sum(name.endswith(self._suffix) for name in running) >= own_cores:
                        # Other runs may use the cores that this one leaves.
                        break
                    claim = estimate()
                    if fits(claim, list(running.values()), cores, self._machine.memory()):
                        yield claim
                        return
                    if not claim.alone and time.monotonic() < overtaking_ends:
                        break
            time.sleep(_POLL_SECONDS)
        yield None

    def has_idle_core(self) -> bool:
        """Return whether fewer steps are running than this run has cores."""
        return len(self._running_claims(remove_stale=False)) < self._own_cores

    def other_runs_hold_every_core(self) -> bool:
        """Return whether no step of this run can start until one of another run ends."""
        running = self._running_claims(remove_stale=False)
        return sum(not name.endswith(self._suffix) for name in running) >= self._cores

    def _running_claims(self, *, remove_stale: bool) -> dict[str, Claim]:
        """Return the running steps' claims by lease file. A file that nobody locks is stale."""
        claims = {}
        for entry in os.scandir(self._folder):
            if entry.name.endswith(".lease"):
                with suppress(FileNotFoundError), open(entry.path, "rb") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    except BlockingIOError:
                        memory, alone = file.read().split() or (b"0", b"0")
                        claims[entry.name] = Claim(int(memory), alone == b"1")
                    else:
                        if remove_stale:
                            os.unlink(entry.path)
        return claims
