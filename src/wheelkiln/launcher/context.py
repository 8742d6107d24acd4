"""The state that all steps of one compiler command share."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Callable, TypeVar

from .arguments import Command
from .events import emit
from .identity import CompilerIdentities
from .locks import Lock
from .paths import SOURCE, PathMap, is_below
from .settings import Settings
from .steps import StepRunner
from .store import Entry, Store

T = TypeVar("T")

# An entry has this field if its device code relies on a fingerprint (see `tools/nvcc/device.py`).
FINGERPRINTED = "fingerprinted"
# An entry has this field if light headers were tried (see `light_headers/`). It is empty if they
# were used, and otherwise says why not.
HEADERS = "headers"
_MIN_FREE_BYTES = 32 << 20


class Uncacheable(Exception):
    """The command can't be cached safely, so it must run as given. The message says why."""


class CompileContext:
    """One compiler command, with its settings, scratch folder, cache and step runner."""

    def __init__(self, settings: Settings, command: Command, scratch: str) -> None:
        self.settings = settings
        self.command = command
        self.scratch = scratch
        self.paths = PathMap(settings, command.inputs[0])
        self.source = self.paths.fixed(command.inputs[0])
        self.name = self.source.replace(SOURCE + "/", "", 1)
        self.store = Store(settings.store, settings.remote_requests)
        self.runner = StepRunner(settings, self.store, self.name, self.is_check)
        self.identities = CompilerIdentities(settings.machine, settings.scope)
        self.use_cache = True
        """False while cache hits are verified: no result is then looked up, stored or counted."""
        self.reused_keys: list[str] = []
        self.fingerprinted = False
        self.has_compiled = False
        """Whether an object was compiled, and not taken from the cache."""
        self.gcc_tuning: list[str] = []
        """Options that make gcc quicker, and change no code."""

    def variant(self) -> CompileContext:
        """Return a context for another way to compile the file, with its own scratch folder."""
        other = CompileContext(self.settings, self.command, tempfile.mkdtemp(dir=self.scratch))
        other.use_cache = self.use_cache
        return other

    @contextmanager
    def without_cache(self) -> Iterator[None]:
        """Look up, store and count no result within the block."""
        before, self.use_cache = self.use_cache, False
        try:
            yield
        finally:
            self.use_cache = before

    def take_results_of(self, variant: CompileContext) -> None:
        """Record how a variant came by the object that this command will give."""
        self.reused_keys += variant.reused_keys
        self.fingerprinted = self.fingerprinted or variant.fingerprinted
        self.has_compiled = variant.has_compiled

    @property
    def is_project_file(self) -> bool:
        """False for a build's compiler checks, and for any other file outside its source."""
        return is_below(self.source, SOURCE) and not self.is_check

    @property
    def is_check(self) -> bool:
        """Whether the file lies where builds put their compiler checks."""
        is_elsewhere = not (self.settings.verbatim or is_below(self.source, SOURCE))
        return is_elsewhere or any(
            name in self.source for name in ("CMakeFiles/", "meson-private/")
        )

    def lock(self, key: str) -> Lock:
        """Return the machine-wide lock for a cache key.

        The launcher that holds the lock produces the entry, and other launchers wait for it.
        """
        return Lock(os.path.join(self.settings.machine, "locks", key))

    def lookup(self, key: str) -> Entry | None:
        """Return the cached entry for `key` and record its use, or return None on a miss.

        An entry that relies on a fingerprint is a miss when fingerprints are turned off.
        """
        entry = self.store.get(key) if self.use_cache else None
        if entry is None or (FINGERPRINTED in entry and not self.settings.fingerprints):
            return None
        self.fingerprinted = self.fingerprinted or FINGERPRINTED in entry
        self.reused_keys.append(key)
        return entry

    def save(self, key: str, entry: Entry) -> None:
        """Store an entry, unless hits are being verified or the disk is nearly full."""
        # On a full disk a compiler may truncate its output and still report success.
        if self.use_cache and shutil.disk_usage(self.scratch).free > _MIN_FREE_BYTES:
            self.store.put(key, entry)

    def lookup_or_make(self, key: str, make: Callable[[], Entry]) -> tuple[Entry, bool]:
        """Return an entry, which is made and stored on a miss, and whether it was a hit."""
        with self.lock(key):
            entry = self.lookup(key)
            if entry is not None:
                return entry, True
            entry = make()
            self.save(key, entry)
            return entry, False

    def report_result(
        self, step: str, *, hit: bool, fingerprinted: bool = False, reason: str = ""
    ) -> None:
        """Tell the job whether a step was a cache hit, unless hits are being verified.

        `reason` says why a file ran as given.
        """
        if self.use_cache:
            fields = {"hit": hit, "fingerprinted": fingerprinted, "file": self.name}
            if reason and self.is_project_file:
                fields["reason"] = reason
            emit(self.settings.job, "result", step=step, **fields)

    def read_scratch(self, name: str) -> bytes:
        """Return the contents of a file in the scratch folder."""
        with open(os.path.join(self.scratch, name), "rb") as file:
            return file.read()

    def write_scratch(self, name: str, data: bytes) -> None:
        """Create or replace a file in the scratch folder."""
        with open(os.path.join(self.scratch, name), "wb") as file:
            file.write(data)


def in_parallel(tasks: Iterable[Callable[[], T]]) -> list[T]:
    """Run the tasks in threads, and return their results in order.

    All tasks start at once, up to 64: leases, not threads, limit how many processes run.
    """
    with ThreadPoolExecutor(max_workers=64) as pool:
        return [future.result() for future in [pool.submit(task) for task in tasks]]
