"""Admission: a compile step starts when a core and its memory are free, whoever else is building.

A lease is a locked file that holds how much memory its step has yet to claim. What steps have
claimed already is missing from the machine's own figure, as is what other programs use.
"""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Callable, NamedTuple

from .locks import queue_at
from .machine import GIB, Machine, Memory

_POLL_SECONDS = 0.02
_STEP_ASIDE_SECONDS = 0.3
# Until then smaller steps may overtake one that waits for memory; after it they queue behind it.
_PATIENCE_SECONDS = 120


class Claim(NamedTuple):
    memory: int
    alone: bool = False


def fits(claim: Claim, running: list[Claim], cores: int, memory: Memory) -> bool:
    if not running:
        return True
    if claim.alone or len(running) >= cores or any(other.alone for other in running):
        return False
    headroom = min(max(memory.total // 20, GIB // 4), 4 * GIB)
    return claim.memory + sum(other.memory for other in running) + headroom <= memory.available


class Lease:
    def __init__(self, descriptor: int, claim: Claim) -> None:
        self._descriptor = descriptor
        self._claim = claim

    def report(self, resident: int) -> None:
        # A step that has outgrown its estimate is likely to go on growing.
        expected = max(self._claim.memory, resident * 5 // 4)
        record = b"%20d %d" % (expected - resident, self._claim.alone)
        os.pwrite(self._descriptor, record, 0)


class Leases:
    def __init__(self, folder: str, cores: int = 0, machine: Machine | None = None) -> None:
        self._folder = folder
        self._machine = machine or Machine()
        self._cores = min(filter(None, (cores, self._machine.cores())))
        os.makedirs(folder, exist_ok=True)

    @contextmanager
    def hold(self, estimate: Callable[[], Claim]) -> Iterator[Lease]:
        """`estimate` is asked again on every try: other steps may have shown what to expect."""
        path = os.path.join(self._folder, os.urandom(8).hex() + ".lease")
        patient_until = time.monotonic() + _PATIENCE_SECONDS
        descriptor = None
        try:
            while descriptor is None:
                # Only the head of the queue polls, and only it creates or removes others' leases.
                with queue_at(os.path.join(self._folder, "queue")):
                    claim = self._wait_for_room(estimate, patient_until)
                    if claim:
                        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
                        fcntl.flock(descriptor, fcntl.LOCK_EX)
                        lease = Lease(descriptor, claim)
                        lease.report(0)
                if descriptor is None:
                    time.sleep(_STEP_ASIDE_SECONDS)
            yield lease
        finally:
            if descriptor is not None:
                with suppress(FileNotFoundError):
                    os.unlink(path)
                os.close(descriptor)

    def _wait_for_room(self, estimate: Callable[[], Claim], patient_until: float) -> Claim | None:
        while True:
            running = self._running()
            if len(running) < self._cores:
                claim = estimate()
                if fits(claim, running, self._cores, self._machine.memory()):
                    return claim
                if not claim.alone and time.monotonic() < patient_until:
                    return None
            time.sleep(_POLL_SECONDS)

    def _running(self) -> list[Claim]:
        claims = []
        for entry in os.scandir(self._folder):
            if entry.name.endswith(".lease"):
                with suppress(FileNotFoundError), open(entry.path, "rb") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    except BlockingIOError:
                        memory, alone = file.read().split() or (b"0", b"0")
                        claims.append(Claim(int(memory), alone == b"1"))
                    else:
                        os.unlink(entry.path)
        return claims
