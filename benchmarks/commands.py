"""Timing one command."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

Row = tuple[str, str, str]
"""What was done, what it took, and the ratio."""

NOXFILE = "from wheelkiln import sessions\nsessions.register()\n"


class Ran(NamedTuple):
    seconds: float
    output: str


def timed(argv: Sequence[str], folder: Path, env: Mapping[str, str] = {}) -> Ran:
    local = {n: v for n, v in os.environ.items() if n != "CI" and not n.startswith("GITHUB_")}
    started = time.monotonic()
    done = subprocess.run(argv, cwd=folder, env={**local, **env}, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(argv)} failed:\n{done.stdout[-2000:]}{done.stderr}")
    return Ran(time.monotonic() - started, done.stdout)
