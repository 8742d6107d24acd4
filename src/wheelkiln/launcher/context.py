"""What every part of one file's compile shares."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, TypeVar

from .arguments import Command
from .backends.http import HttpBackend
from .events import emit
from .identity import Identities
from .locks import Lock
from .paths import SOURCE, PathMap
from .settings import Settings
from .steps import StepRunner
from .store import Entry, Store

T = TypeVar("T")

FINGERPRINTED = "fingerprinted"
_NEARLY_FULL = 32 << 20


class Uncacheable(Exception):
    """The command must run as it was given."""


class Context:
    def __init__(self, settings: Settings, command: Command, scratch: str) -> None:
        self.settings = settings
        self.command = command
        self.scratch = scratch
        self.paths = PathMap(settings.roots, command.inputs[0])
        self.source = self.paths.fixed(command.inputs[0])
        self.name = self.source.replace(SOURCE + "/", "", 1)
        remote = HttpBackend(settings, self._warn) if settings.remote else None
        self.store = Store(settings.store, remote)
        self.runner = StepRunner(settings, self.store, self.name)
        self.identities = Identities(settings.machine, settings.scope)
        self.reuse = True
        """False while hits are being verified: nothing is then read, stored or counted."""
        self.reused_keys: list[str] = []
        self.fingerprinted = False

    def lock(self, key: str) -> Lock:
        """Whoever holds it makes the result, and the others wait for that."""
        return Lock(os.path.join(self.settings.machine, "locks", key))

    def lookup(self, key: str) -> Entry | None:
        entry = self.store.get(key) if self.reuse else None
        if entry is None or (FINGERPRINTED in entry and not self.settings.fingerprints):
            return None
        self.fingerprinted = self.fingerprinted or FINGERPRINTED in entry
        self.reused_keys.append(key)
        return entry

    def keep(self, key: str, entry: Entry) -> None:
        # On a full disk a compiler may truncate its output and still report success.
        if self.reuse and shutil.disk_usage(self.scratch).free > _NEARLY_FULL:
            self.store.put(key, entry)

    def count(self, step: str, *, hit: bool, fingerprinted: bool = False) -> None:
        if self.reuse:
            fields = {"hit": hit, "fingerprinted": fingerprinted, "file": self.name}
            emit(self.settings.job, "result", step=step, **fields)

    def read(self, name: str) -> bytes:
        with open(os.path.join(self.scratch, name), "rb") as file:
            return file.read()

    def write(self, name: str, data: bytes) -> None:
        with open(os.path.join(self.scratch, name), "wb") as file:
            file.write(data)

    def _warn(self, message: str) -> None:
        emit(self.settings.job, "warning", message=message)


def in_parallel(tasks: Iterable[Callable[[], T]]) -> list[T]:
    """Start every task at once. Leases, not threads, limit how many processes run."""
    with ThreadPoolExecutor(max_workers=64) as pool:
        return [future.result() for future in [pool.submit(task) for task in tasks]]
