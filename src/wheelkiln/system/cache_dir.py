"""The cache folder: its layout, its locks, and how it is pruned and cleared."""

import fcntl
import math
import mmap
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from wheelkiln.errors import WheelkilnError, cache_root
from wheelkiln.launcher.api import Lock, Store

from . import process
from .console import print_text
from .eviction import Entry, Survey, entries_to_keep, measure, total_size
from .units import size

SECTIONS = {
    "compile": "objects, PTX and cubins",
    "packages": "torch and other Python packages",
    "bytecode": "of torch, setuptools and the standard library",
    "toolchains": "nvcc, gcc and Pythons",
    "environments": "where ext and the examples run, for a cell or an image",
    "sources": "sdists and git checkouts",
    "builds": "what a build-command keeps, such as Bazel's disk cache",
    "work": "builds in progress, and failed ones",
}
KEPT_BUILD = "failed-build.json"
"""A work folder that holds this file outlasts its run, so that the failure can be debugged."""
_KEPT_SECONDS = 3 * 24 * 3600
# Beside a folder from `made_once`. Its time is the folder's last use, and its lines name the
# binaries that load libraries from the folder.
_COMPLETE = ".wheelkiln-complete"
_STARTED = ".wheelkiln-started"
_REMOVED = ".wheelkiln-removed"


class _Use(NamedTuple):
    """This process's use of a cache."""

    lock: IO[str]
    since: float
    """When it began, by the clock of the cache's disk."""
    since_monotonic: float


_uses: dict[Path, _Use] = {}


def _warn(message: str) -> None:
    print_text(f"warning: {message}", sys.stderr)


class Cache:
    """The paths in the cache folder, which WHEELKILN_CACHE may name."""

    def __init__(self) -> None:
        self.root = cache_root()
        self.compile = self.root / "compile"
        # These three may be links, to share downloads among caches. Their files record their paths.
        self.packages = (self.root / "packages").resolve()
        self.toolchains = (self.root / "toolchains").resolve()
        self.bytecode = (self.root / "kept-bytecode").resolve()
        self.uv = self.packages / "uv"
        self.environments = self.root / "environments"
        self.sources = self.root / "sources"
        self.work = self.root / "work"
        self.builds = self.root / "kept-by-builds"
        self.times = self.root / "times"
        # A cache on a network disk may serve several machines, each with its own cores.
        self.machine = self.root / "machines" / os.uname().nodename
        self._survey = self.root / "last-survey.json"

    @property
    def folders(self) -> list[Path]:
        """The root, and the sections that links lead out of it."""
        sections = (self.packages, self.toolchains, self.bytecode)
        return [self.root, *(path for path in sections if not path.is_relative_to(self.root))]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep other processes from evicting any folder during the `with` block."""
        if self.root in _uses:
            yield
            return

        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = (self.root / "in-use").open("a+")
        except OSError as error:
            raise WheelkilnError(
                f"the cache folder {self.root} can't be written: {error.strerror}. "
                "Set WHEELKILN_CACHE to another."
            ) from None

        with lock:
            fcntl.flock(lock, fcntl.LOCK_SH)
            os.utime(lock.fileno())
            _uses[self.root] = _Use(lock, os.fstat(lock.fileno()).st_mtime, time.monotonic())
            try:
                yield
            finally:
                del _uses[self.root]

    @contextmanager
    def _alone(self) -> Iterator[bool]:
        """Yield whether no other process uses the cache. If none does, new ones must wait."""
        with self.in_use():
            lock = _uses[self.root].lock
            is_alone = False
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_alone = True
            try:
                yield is_alone
            finally:
                # Even a conversion that fails gives up the shared lock.
                # https://man7.org/linux/man-pages/man2/flock.2.html
                fcntl.flock(lock, fcntl.LOCK_SH)

    @contextmanager
    def locked(self, folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Lock one folder against other threads and runs. Call `on_wait` before any wait."""
        lock = Lock(f"{folder}.lock")
        if not lock.acquire(wait=False):
            on_wait()
            while not lock.acquire(wait=False):
                process.check_cancelled(wait=0.1)
        with lock:
            yield

    def made_once(self, folder: Path, make: Callable[[Path], None]) -> Path:
        """Fill a folder with `make`, unless an earlier call finished doing so, and return it.

        The folder is filled in place, since conda packages write their location into their files.
        """
        done, started = Path(f"{folder}{_COMPLETE}"), Path(f"{folder}{_STARTED}")
        with self.locked(folder):
            if not (done.exists() and folder.is_dir()):
                started.touch()
                done.unlink(missing_ok=True)
                remove_tree(folder)
                folder.mkdir()
                make(folder)
                started.rename(done)
            _mark_used(done)
        return folder

    def used(self, folder: Path) -> Path:
        """Create a folder in `bytecode` or `builds` if need be, note its use, and return it."""
        folder.mkdir(parents=True, exist_ok=True)
        _mark_used(folder)
        return folder

    def toolchain_uses(self) -> dict[Path, float]:
        """Return the folder of each whole toolchain, with the time of its last use."""
        markers = self.toolchains.glob(f"*{_COMPLETE}")
        return {marker.with_suffix(""): marker.stat().st_mtime for marker in markers}

    def keep_toolchains_of(self, binaries: Iterable[Path]) -> list[Path]:
        """Return the toolchains whose paths these binaries hold, and keep them while they do."""
        needed = set()
        for binary in binaries:
            for marker in self.toolchains.glob(f"*{_COMPLETE}"):
                if _mentions(binary, folder := marker.with_suffix("")):
                    needed.add(folder)
                    with self.locked(folder):
                        lines = {*marker.read_bytes().splitlines(), os.fsencode(binary)}
                        marker.write_bytes(b"\n".join(lines))
        return sorted(needed)

    def prune(self, limit: int, warn: Callable[[str], None] = _warn) -> None:
        """Shrink the cache to `limit` bytes, least recently used first.

        Within `in_use`, which is at the end of a run, what that run used stays.
        """
        self._remove_leftovers()
        run, last = _uses.get(self.root), Survey.load(self._survey)
        if run and not last.is_due_again(limit, time.monotonic() - run.since_monotonic):
            return

        with self._alone() as is_alone:
            start = time.monotonic()
            entries = self._entries()
            survey = Survey(time.time(), time.monotonic() - start, limit)
            packages = [e for e in entries if e.path in (self.uv, self.packages / "pip")]
            survey.packages = total_size(packages)
            if run:
                growth = survey.packages - last.packages
                survey.largest_download = max(last.largest_download, growth)

            since = run.since if run else math.inf
            for entry in packages:
                # Nothing tells when the installers last read their caches.
                entry.used = run.since if run else survey.time
            kept = entries_to_keep(entries, limit, since)

            # The installers' caches can only go whole. If they hold little more than one run has
            # downloaded, the next run would just fill them again.
            has_spare_packages = survey.packages > 1.5 * survey.largest_download
            if run and is_alone and has_spare_packages and total_size(kept) > limit:
                warn(
                    f"the cache outgrew cache.max-size, so {size(survey.packages)} of packages are "
                    "removed, and will be downloaded as needed. If that recurs, raise the limit."
                )
                kept = entries_to_keep([e for e in entries if e not in packages], limit, since)

            left = self._evict(entries, set(kept), since, is_alone)
            survey.packages = total_size([entry for entry in left if entry in packages])
            with suppress(OSError):
                self._survey.write_bytes(msgspec.json.encode(survey))

        if (total := total_size(left)) > limit:
            reason = _why_over_limit(is_alone, ends_a_run=run is not None)
            warn(f"the cache holds {size(total)}, over its limit of {size(limit)}. {reason}")

    def clear(self) -> None:
        """Remove everything that wheelkiln put into the cache."""
        with self._alone() as is_alone:
            if not is_alone:
                raise WheelkilnError("a build is using the cache. Try again after it.")
            self._remove_leftovers()
            self._evict(self._entries(), set(), math.inf, is_alone)
            self._survey.unlink(missing_ok=True)

    def sizes(self) -> dict[str, int]:
        """Return the bytes in each section. A file with several hard links counts once."""
        entries = self._entries()
        counted: list[Entry] = []
        sizes: dict[str, int] = {}
        for name in SECTIONS:
            counted += [entry for entry in entries if entry.section == name]
            sizes[name] = total_size(counted) - sum(sizes.values())
        return sizes

    def _entries(self) -> list[Entry]:
        """Measure all that wheelkiln put here. The user's files and linked sections stay out."""
        entries = []
        for name in ("toolchains", "environments", "sources"):
            section = getattr(self, name)
            for marker in [*section.glob(f"*{_COMPLETE}"), *section.glob(f"*{_STARTED}")]:
                if self._owns(folder := marker.with_suffix("")):
                    entries.append(measure(name, folder, marker))
                    if _has_dependants(folder, marker):
                        entries[-1].used = math.inf

        # A fetched Python counts as used whenever an environment that links to it is.
        for environment in (entry for entry in entries if entry.section == "environments"):
            python = (environment.path / "bin/python").resolve()
            for entry in entries:
                if python.is_relative_to(entry.path):
                    entry.used = max(entry.used, environment.used)

        unmarked = {
            "packages": [self.packages / tool for tool in ("uv", "pip", "conda")],
            "bytecode": list(self.bytecode.glob("*")),
            "builds": [*self.builds.glob("*"), *self.root.glob("machines/*/digests")],
            "work": self._work_folders(),
        }
        for name, folders in unmarked.items():
            entries += [measure(name, folder) for folder in folders if self._owns(folder)]

        for path in Store(str(self.compile)).entry_paths():
            with suppress(FileNotFoundError):
                status = os.stat(path)
                files = {status.st_ino: status.st_size}
                entries.append(Entry("compile", Path(path), status.st_mtime, files))
        return entries

    def _owns(self, folder: Path) -> bool:
        return folder.is_relative_to(self.root) and folder.is_dir() and not folder.is_symlink()

    def _evict(
        self, entries: list[Entry], kept: set[Entry], since: float, is_alone: bool
    ) -> list[Entry]:
        """Remove the entries that are not in `kept`, and return those that are left.

        A build that loses a compile only repeats it. Any folder may be in use by another run.
        """
        if any(entry.section == "toolchains" and entry not in kept for entry in entries):
            # The shell of an earlier failed build may need that toolchain.
            kept = {entry for entry in kept if entry.section != "work" or entry.used >= since}

        left = []
        # In reverse, so that an environment goes before its Python.
        for entry in reversed(entries):
            if entry in kept or not (is_alone or entry.section == "compile"):
                left.append(entry)
            else:
                with suppress(OSError):
                    remove_entry(entry.path)
        # This removes only what killed compiles left half written.
        Store(str(self.compile)).prune(sys.maxsize)
        return left

    def _work_folders(self) -> list[Path]:
        found = [*self.work.glob("wheel-*-py3.*"), *self.work.glob("wheelkiln-run-*")]
        return [folder for folder in found if folder.is_dir()]

    def _remove_leftovers(self) -> None:
        """Remove old failed builds, and what killed runs left."""
        for folder in self._work_folders():
            lock = Lock(f"{folder}.lock")
            if lock.acquire(wait=False):
                with lock:
                    if not _has_recent_failure(folder):
                        remove_tree(folder)

        for name in SECTIONS:
            for folder in filter(self._owns, getattr(self, name).glob(f"*{_REMOVED}")):
                remove_tree(folder)


def _why_over_limit(is_alone: bool, *, ends_a_run: bool) -> str:
    if not is_alone:
        return "Until the other runs that use it end, only compiles are evicted."
    if ends_a_run:
        return "What this run used is kept. Raise cache.max-size."
    return "Editable installs load libraries from it. --clear removes those too."


def _mark_used(path: Path) -> None:
    # In a shared cache it may be another user's.
    with suppress(PermissionError):
        os.utime(path)


def _has_dependants(folder: Path, marker: Path) -> bool:
    with suppress(FileNotFoundError):
        binaries = os.fsdecode(marker.read_bytes()).splitlines()
        return any(_mentions(Path(binary), folder) for binary in binaries)
    return False


def _mentions(binary: Path, folder: Path) -> bool:
    """Return whether a binary holds a path below a folder, as it does in its RPATH."""
    try:
        with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(os.fsencode(f"{folder}/")) >= 0
    except (OSError, ValueError) as error:
        # Another user's checkout may still need the folder.
        return isinstance(error, PermissionError)


def _has_recent_failure(work: Path) -> bool:
    record = work / KEPT_BUILD
    return record.exists() and time.time() - record.stat().st_mtime < _KEPT_SECONDS


def remove_entry(path: Path) -> None:
    """Remove an entry. A folder is renamed first, so that half of it never passes for the whole."""
    if path.is_file():
        path.unlink()
        return
    removed = path.rename(path.with_name(os.urandom(6).hex() + _REMOVED))
    for suffix in (_COMPLETE, _STARTED):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    remove_tree(removed)


def remove_tree(folder: Path) -> None:
    """Remove a folder if it exists, even if it has read-only subfolders."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        # Builds leave read-only folders behind; Bazel does.
        for parent, children, _ in os.walk(folder):
            for child in (Path(parent, name) for name in children):
                if not child.is_symlink():
                    with suppress(OSError):
                        child.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)
