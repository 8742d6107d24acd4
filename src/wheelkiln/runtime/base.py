"""The interface that the host and a container share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from wheelkiln.indexes.settings import Indexes
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log
from wheelkiln.system.process import Argv, Finished


class Runtime(ABC):
    """A place to run commands. The cache has the same path there, so no path is translated."""

    is_container: bool
    scope: str
    """Identifies the runtime's file system: the image's id, or nothing for the host."""
    uv: str
    env: dict[str, str]

    def __init__(self, cache: Cache, indexes: Indexes, log: Log, work: Path, platform: str) -> None:
        self.cache = cache
        self.indexes = indexes
        self.log = log
        self.work = work
        self.platform = platform
        (work / "tmp").mkdir(exist_ok=True)
        self.env = indexes.public_env() | {
            "TMPDIR": str(work / "tmp"),
            "LANG": "C.UTF-8",
            "PYTHONNOUSERSITE": "1",
            "UV_CACHE_DIR": str(cache.uv),
            "PIP_CACHE_DIR": str(cache.packages / "pip"),
            "UV_NO_CONFIG": "1",
            "UV_NO_PROGRESS": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            # A build's own `uv pip install` must not link to files that other cells use.
            "UV_LINK_MODE": "copy",
        }

    def run(
        self,
        argv: Argv,
        what: str,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        check: bool = True,
        timeout: float | None = None,
    ) -> Finished:
        """Run a command with the runtime's variables and `env`, as `process.run` does."""
        outer, outer_env, outer_cwd = self._wrap(argv, self.env | dict(env or {}), cwd or self.work)
        return process.run(
            outer,
            self.log,
            what,
            env=outer_env,
            cwd=outer_cwd,
            check=check,
            shown=argv,
            timeout=timeout,
        )

    def interactive(self, argv: Argv, env: Mapping[str, str], cwd: Path) -> int:
        """Run a command on the user's terminal, and return its exit status."""
        return process.interactive(*self._wrap(argv, self.env | dict(env), cwd, terminal=True))

    def ask(self, argv: Argv) -> str | None:
        """Return a command's output, or None if the command is missing or fails."""
        finished = self.run(argv, "", check=False)
        return None if finished.status else finished.output.strip()

    def read_small_file(self, path: Path) -> bytes | None:
        """Return a file as this runtime sees it, or None if it is missing or has over 1 MiB."""
        # A small image may have no wc.
        script = '[ -f "$1" ] && [ "$(wc -c < "$1" || echo 0)" -le 1048576 ] && cat "$1"'
        argv, _, _ = self._wrap(["sh", "-c", script, "sh", path], {}, Path("/"))
        finished = process.query(argv)
        return None if finished.status else os.fsencode(finished.output)

    def which(self, program: str) -> str | None:
        """Return a program's path in this runtime, or None if it is not on PATH."""
        return self.ask(["sh", "-c", 'command -v "$1"', "sh", program])

    @abstractmethod
    def _wrap(
        self, argv: Argv, env: dict[str, str], cwd: Path, *, terminal: bool = False
    ) -> tuple[Argv, dict[str, str], Path | None]:
        """Return the host's command, environment and folder that run `argv` in this runtime."""
