"""Runs a job's commands on this machine, writing only to the cache."""

import os
from pathlib import Path

import uv

from wheelkiln.indexes.settings import Indexes
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log
from wheelkiln.system.process import Argv

from .base import Runtime

# The rest of the caller's environment stays out, as it does in a container.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "SSH_AUTH_SOCK", "SSL_CERT_DIR")
BUILD_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")


class Host(Runtime):
    """A runtime that runs commands directly, with only a few of the caller's variables."""

    is_container = False
    scope = ""

    def __init__(self, cache: Cache, indexes: Indexes, log: Log, work: Path, platform: str) -> None:
        super().__init__(cache, indexes, log, work, platform)
        self.uv = uv.find_uv_bin()
        self.env["PATH"] = os.defpath
        self.env |= {n: os.environ[n] for n in (*_INHERITED, *BUILD_VARIABLES) if os.environ.get(n)}

    def _wrap(
        self, argv: Argv, env: dict[str, str], cwd: Path, *, terminal: bool = False
    ) -> tuple[Argv, dict[str, str], Path | None]:
        return argv, env, cwd
