"""Opens a shell in a cell: a newly prepared one, or the one that a failed build left."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

import msgspec

from wheelkiln.errors import ConfigError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.runtime.base import Runtime
from wheelkiln.steps.build import install_build_requirements
from wheelkiln.system.cache_dir import KEPT_BUILD, remove_tree
from wheelkiln.system.files import write_json
from wheelkiln.system.log import is_secret_name

from .inputs import WheelInputs


class _FailedBuild(msgspec.Struct):
    """What a shell needs in order to enter a failed build's work folder."""

    name: str
    image: str | None
    folder: str
    env: dict[str, str]
    passed: list[str]
    """Variables that may hold secrets. The shell takes their values from its caller."""


def shell_in_cell(
    inputs: WheelInputs, runtime: Runtime, command: str | None, job_context: JobContext
) -> int:
    """Install a cell's build tools, and run a shell or one command. Return its status."""
    target = inputs.target
    setup = inputs.run_context.set_up_build(
        target, inputs.source, inputs.needed, runtime, job_context
    )
    install_build_requirements(setup, job_context, more_tools=["cmake", "pip"])
    try:
        return _run_shell(runtime, target.name, setup.variables, setup.source.package, command)
    finally:
        setup.environment.check_shared_files()


def keep_failed_build(inputs: WheelInputs, work: Path, folder: Path, env: Mapping[str, str]) -> str:
    """Make a work folder outlast its run, and return a line on how to open a shell in `folder`."""
    # Commands may have written credentials to these.
    for name in ("tmp", "home"):
        remove_tree(work / name)

    table, image = inputs.target.wheel, inputs.image
    record = _FailedBuild(inputs.target.name, image.name if image else None, str(folder), {}, [])
    for name, value in env.items():
        may_be_secret = name not in table.env and (name in table.pass_env or is_secret_name(name))
        # PATH is no secret, and ours has the cell's tools in front of the caller's.
        if may_be_secret and name != "PATH":
            record.passed.append(name)
        else:
            record.env[name] = value
    write_json(work / KEPT_BUILD, msgspec.to_builtins(record))

    command = shlex.join(["invoke", "shell", "--failed", work.name])
    return f"To open a shell in the failed build: {command}"


def shell_in_failed_build(
    run_context: RunContext, job_context: JobContext, command: str | None
) -> int:
    """Run a shell, or one command, in the work folder that a job left. Return its status."""
    cache, job_id = run_context.cache, job_context.job.id
    kept = sorted(path.parent.name for path in cache.work.glob(f"*/{KEPT_BUILD}"))
    if job_id not in kept:
        fix = f"These are kept: {', '.join(kept)}." if kept else "Build the wheel again."
        raise ConfigError(f"no failed build is kept for {job_id!r}. {fix}")
    work = cache.work / job_id
    record = msgspec.json.decode((work / KEPT_BUILD).read_bytes(), type=_FailedBuild)
    runtimes = run_context.runtimes
    image = runtimes.require_image(record.image, job_context) if record.image else None
    env = record.env | {name: os.environ[name] for name in record.passed if name in os.environ}
    with cache.locked(work), runtimes.enter(image, job_context, work) as runtime:
        return _run_shell(runtime, record.name, env, Path(record.folder), command)


def _run_shell(
    runtime: Runtime, name: str, env: Mapping[str, str], folder: Path, command: str | None
) -> int:
    # Start-up files would put the machine's own Python and compilers first on PATH.
    shell = ["bash", "--norc"] if runtime.which("bash") else ["sh"]
    terminal = {"TERM": os.environ.get("TERM", "dumb"), "PS1": f"({name}) $ "}
    argv = [*shell, "-c", command] if command else shell
    return runtime.interactive(argv, {**runtime.indexes.env(), **env, **terminal}, folder)
