"""The cache folder: its layout, its locks, and how it is pruned and cleared."""

import fcntl
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Lock, Store

from . import process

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
_COMPLETE = ".wheelkiln-complete"


class Cache:
    """The paths in the cache folder, which WHEELKILN_CACHE may name."""

    def __init__(self) -> None:
        chosen = os.environ.get("WHEELKILN_CACHE") or platformdirs.user_cache_dir("wheelkiln")
        self.root = Path(chosen).expanduser().resolve()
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

    @property
    def folders(self) -> list[Path]:
        """The root, and the sections that links lead out of it."""
        sections = (self.packages, self.toolchains, self.bytecode)
        return [self.root, *(path for path in sections if not path.is_relative_to(self.root))]

    @contextmanager
    def in_use(self, *, exclusive: bool = False) -> Iterator[None]:
        """Lock the whole cache: shared for a run, or `exclusive` for clearing it."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            marker = (self.root / "in-use").open("a")
        except OSError as error:
            raise WheelkilnError(
                f"the cache folder {self.root} can't be written: {error.strerror}. "
                "Set WHEELKILN_CACHE to another."
            ) from None
        with marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
            except BlockingIOError:
                raise WheelkilnError("a build is using the cache. Try again after it.") from None
            yield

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
        done = folder.with_name(folder.name + _COMPLETE)
        with self.locked(folder):
            if not (done.exists() and folder.is_dir()):
                done.unlink(missing_ok=True)
                remove_tree(folder)
                folder.mkdir(parents=True)
                make(folder)
                done.touch()
        return folder

    def prune(self, limit: int) -> int:
        """Remove what earlier runs left, and shrink the compile cache. Return the bytes freed.

        Recent failed builds stay, unless `limit` is 0. This is safe while builds run.
        """
        for folder in [*self.work.glob("wheel-*-py3.*"), *self.work.glob("wheelkiln-run-*")]:
            lock = Lock(f"{folder}.lock")
            if folder.is_dir() and lock.acquire(wait=False):
                with lock:
                    if not (limit and _has_recent_failure(folder)):
                        remove_tree(folder)
        return Store(str(self.compile)).prune(limit)

    def clear(self) -> None:
        """Remove everything that wheelkiln put into the cache.

        WHEELKILN_CACHE may name a folder that holds the user's files too, and those stay.
        """
        with self.in_use(exclusive=True):
            self.prune(0)
            for section in (self.toolchains, self.sources, self.environments):
                for done in section.glob("*" + _COMPLETE):
                    done.unlink()
                    remove_tree(done.with_name(done.name.removesuffix(_COMPLETE)))
            for tool in ("uv", "pip", "conda"):
                remove_tree(self.packages / tool)
            remove_tree(self.builds)
            remove_tree(self.bytecode)
            remove_tree(self.machine / "digests")

    def sizes(self) -> dict[str, int]:
        """Return the bytes in each section. A file with several hard links counts once."""
        seen: set[int] = set()
        sizes = dict.fromkeys(SECTIONS, 0)
        for name in SECTIONS:
            for folder, _, files in os.walk(getattr(self, name)):
                for file in files:
                    with suppress(FileNotFoundError):
                        status = os.lstat(os.path.join(folder, file))
                        sizes[name] += 0 if status.st_ino in seen else status.st_size
                        seen.add(status.st_ino)
        return sizes


def _has_recent_failure(work: Path) -> bool:
    record = work / KEPT_BUILD
    return record.exists() and time.time() - record.stat().st_mtime < _KEPT_SECONDS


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
