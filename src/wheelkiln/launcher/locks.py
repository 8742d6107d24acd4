"""File locks that work between containers, and are released when their holder exits."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Lock:
    """An exclusive lock on a path.

    The file exists only while the lock is held, or after its holder was killed.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor: int | None = None

    def acquire(self, *, wait: bool = True) -> bool:
        """Take the lock and return True; without `wait`, return False if another holder has it."""
        while self._descriptor is None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # The previous holder may have deleted this file while we waited for it.
                if os.fstat(descriptor).st_ino == os.stat(self._path).st_ino:
                    self._descriptor = descriptor
            except BlockingIOError:
                return False
            except FileNotFoundError:
                pass
            finally:
                if self._descriptor is None:
                    os.close(descriptor)
        return True

    def release(self) -> None:
        """Delete the lock file and release the lock. Do nothing if the lock is not held."""
        if self._descriptor is not None:
            with suppress(FileNotFoundError):
                os.unlink(self._path)
            os.close(self._descriptor)
            self._descriptor = None

    def __enter__(self) -> Lock:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


@contextmanager
def queue_lock(path: str) -> Iterator[None]:
    """Hold an exclusive lock whose file is never deleted, so that waiters keep their order."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
