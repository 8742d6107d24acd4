"""Opens a shell in a cell: a newly prepared one, or the one that a failed build left."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wheelkiln.errors import ConfigError, DiskFull, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.runtime.base import Runtime
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.system.cache_dir import KEPT_BUILD, remove_tree
from wheelkiln.system.files import write_json
from wheelkiln.system.log import is_secret_name


class _FailedBuild(msgspec.Struct):
    """What a shell needs in order to enter a failed build's work folder."""

    name: str
    image: str | None
    folder: str
    env: dict[str, str]
    passed: list[str]
    """Variables that may hold secrets. The shell takes their values from its caller."""


def shell_in_cell(cell_build: CellBuild, command: str | None) -> int:
    """Install a cell's build tools, and run a shell or one command. Return its status."""
    cell_build.install_build_requirements(more_tools=["cmake", "pip"])
    try:
        return _run_shell(
            cell_build.runtime,
            cell_build.target.name,
            cell_build.build_env,
            cell_build.source_folder,
            command,
        )
    finally:
        cell_build.environment.check_shared_files()


@contextmanager
def kept_on_failure(cell_build: CellBuild, image: ContainerImage | None) -> Iterator[None]:
    """If the body fails, keep the work folder, and add the command that enters it to the error."""
    try:
        yield
    except DiskFull:
        raise
    except WheelkilnError as error:
        if cell_build.run_context.request.active:
            # There is no project in which to run `invoke shell`.
            raise
        _keep(cell_build, image)
        command = shlex.join(["invoke", "shell", "--failed", cell_build.work.name])
        raise WheelkilnError(f"{error}\nTo open a shell in the failed build: {command}") from error


def _keep(cell_build: CellBuild, image: ContainerImage | None) -> None:
    wheel, work = cell_build.target.wheel, cell_build.work
    # Commands may have written credentials to these.
    for name in ("tmp", "home"):
        remove_tree(work / name)
    passed = [
        name
        for name in cell_build.build_env
        if name not in wheel.env and (name in wheel.pass_env or is_secret_name(name))
    ]
    # PATH is no secret, and ours has the cell's tools in front of the caller's.
    passed = [name for name in passed if name != "PATH"]
    env = {name: value for name, value in cell_build.build_env.items() if name not in passed}
    record = _FailedBuild(
        cell_build.target.name,
        image.name if image else None,
        str(cell_build.source_folder),
        env,
        passed,
    )
    write_json(work / KEPT_BUILD, msgspec.to_builtins(record))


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
