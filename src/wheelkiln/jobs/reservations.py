"""Reserves GPUs and ports, so that no other run on this host uses them.

Each reservation is an flock, so it ends with its process. The files lie outside the cache, since
runs of different users, with different caches, share the same GPUs.
"""

import fcntl
import os
import random
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from wheelkiln.accelerators.cuda.devices import Gpu, used_mebibytes
from wheelkiln.errors import WheelkilnError
from wheelkiln.system import process

LOCKS_VARIABLE = "WHEELKILN_LOCKS"
_FREEING_SECONDS = 30
_SLACK_MEBIBYTES = 128
# Below torch's defaults, and below the ports that the kernel hands out.
_PORTS = range(24000, 26000)


class GpuReservation:
    """The GPUs that one job may use, each with the descriptor of its lock file."""

    def __init__(self, descriptors: dict[Gpu, int]) -> None:
        self._descriptors = descriptors
        self.gpus = list(descriptors)

    def release(self) -> None:
        """Free the GPUs for other jobs. A second call does nothing."""
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    @contextmanager
    def in_use(self, warn: Callable[[str], None]) -> Iterator[None]:
        """Wait until the GPUs' previous user has freed its memory, then run the `with` block.

        A driver frees a killed process's memory late. So each lock file records how much memory was
        in use before the block, and is emptied once the use is back at that level.
        """
        before = self._wait_until_freed(warn) if self._descriptors else {}
        for gpu, descriptor in self._descriptors.items():
            os.pwrite(descriptor, str(before.get(gpu.uuid, "")).ljust(16).encode(), 0)
        yield
        occupied = self._occupied(used_mebibytes()) if self._descriptors else []
        for gpu in self._descriptors.keys() - occupied:
            os.ftruncate(self._descriptors[gpu], 0)

    def _wait_until_freed(self, warn: Callable[[str], None]) -> dict[str, int]:
        deadline = time.monotonic() + _FREEING_SECONDS
        while occupied := self._occupied(used := used_mebibytes()):
            if time.monotonic() > deadline:
                gpu = occupied[0]
                warn(f"GPU {gpu.ordinal} still has {used[gpu.uuid]} MiB in use; it is used anyway")
                break
            process.check_cancelled(wait=0.25)
        return used

    def _occupied(self, used: dict[str, int]) -> list[Gpu]:
        """Return the GPUs that use more memory than their lock files record."""
        notes = {gpu: os.pread(file, 16, 0).strip() for gpu, file in self._descriptors.items()}
        return [
            gpu
            for gpu, note in notes.items()
            if note.isdigit() and used.get(gpu.uuid, 0) > int(note) + _SLACK_MEBIBYTES
        ]


def reserve_gpus(candidates: list[Gpu], count: int) -> GpuReservation | None:
    """Reserve `count` of the candidates, or return None if too few are free.

    It takes all or none, so that two runs never wait for each other.
    """
    locked: dict[Gpu, int] = {}
    for gpu in candidates:
        if len(locked) < count and (descriptor := _try_lock(gpu.uuid)) is not None:
            locked[gpu] = descriptor
    reservation = GpuReservation(locked)
    if len(locked) == count:
        return reservation
    reservation.release()
    return None


@contextmanager
def reserved_port() -> Iterator[int]:
    """Yield a free port that no other run takes during the `with` block."""
    for port in random.sample(_PORTS, len(_PORTS)):
        if (descriptor := _try_lock(f"port-{port}")) is not None:
            try:
                if _is_free(port):
                    yield port
                    return
            finally:
                os.close(descriptor)
    raise WheelkilnError(f"no port from {_PORTS[0]} to {_PORTS[-1]} is free")


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.socket() as probe:
        probe.bind(("127.0.0.1", port))
        return True
    return False


def _try_lock(name: str) -> int | None:
    """Lock the host-wide file of this name. Return its descriptor, or None if it is taken."""
    folder = Path(os.environ.get(LOCKS_VARIABLE) or "/tmp/wheelkiln-locks")
    try:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)
        descriptor = _open_for_everyone(folder / re.sub(r"[^\w-]", "_", name))
    except OSError as error:
        raise WheelkilnError(
            f"the locks on GPUs and ports can't be kept in {folder}: {error.strerror}. "
            f"Set {LOCKS_VARIABLE} to a folder that every run on this host can write."
        ) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _open_for_everyone(path: Path) -> int:
    # In a sticky folder, Linux refuses O_CREAT on another user's file.
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    os.fchmod(descriptor, 0o666)
    return descriptor
