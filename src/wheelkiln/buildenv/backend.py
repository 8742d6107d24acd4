"""Running our scripts, and through them a package's build backend, under a cell's Python."""

import json
import shutil
from pathlib import Path
from typing import Any

from wheelkiln.runtime.base import Runtime
from wheelkiln.system.process import CommandFailed, Finished
from wheelkiln.toolchain.venv import Environment

from .build_system import BuildSystem


def run_script(
    runtime: Runtime,
    environment: Environment,
    name: str,
    arguments: list[str],
    what: str,
    env: dict[str, str],
    cwd: Path,
) -> Finished:
    """It is copied from `scripts/`, since a container sees only the cache."""
    copy = shutil.copyfile(
        Path(__file__).parents[1] / "jobs/wheel/scripts" / name, runtime.work / "tmp" / name
    )
    return runtime.run([environment.python, copy, *arguments], what, env=env, cwd=cwd)


def call_hook(
    runtime: Runtime,
    environment: Environment,
    system: BuildSystem,
    hook: str,
    env: dict[str, str],
    source: Path,
) -> Any:
    """Gives a list of requirements, or the path of what was built."""
    answer, built = runtime.work / "tmp/answer.json", runtime.work / "built"
    built.mkdir(exist_ok=True)
    answer.unlink(missing_ok=True)
    arguments = [hook, system.backend, str(answer), str(built), *system.backend_path]
    finished = run_script(
        runtime, environment, "call_backend.py", arguments, "the build", env, source
    )
    if not answer.exists():
        raise CommandFailed("the build ended early, and so", finished)
    return json.loads(answer.read_text(encoding="utf-8"))
