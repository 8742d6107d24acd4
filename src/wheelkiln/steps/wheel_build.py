"""Builds a wheel with the package's own backend, or with its `build-command`."""

import re
from functools import partial
from pathlib import Path

from wheelkiln.commands.shell import shell_command
from wheelkiln.errors import WheelkilnError
from wheelkiln.sources.build_system import may_require_more
from wheelkiln.system.process import CommandFailed

from .cell_build import CellBuild
from .failed_build import explain_build, run_build

_OPTIONAL_FAILURE = re.compile(r"""building extension ["'](\S+)["'] failed""")


def build_wheel(cell_build: CellBuild) -> Path:
    """Install the build requirements, build the wheel, and return its path."""
    job_context, compilers = cell_build.job_context, cell_build.compilers

    def explain(failure: CommandFailed, logged: str) -> WheelkilnError:
        return explain_build(job_context, compilers, failure, logged, cell_build.source_folder)

    cell_build.install_build_requirements()
    start = job_context.log.size()
    try:
        if cell_build.target.wheel.before_build:
            run_build(partial(_run_before_build, cell_build), compilers, job_context, explain)
        wheel = run_build(partial(_build, cell_build), compilers, job_context, explain)
    finally:
        cell_build.environment.check_shared_files()
    for name in dict.fromkeys(_OPTIONAL_FAILURE.findall(job_context.log.read_from(start))):
        problem = (
            f"the optional extension {name} failed to compile, so the wheel lacks it. "
            "The job's log has the error."
        )
        cell_build.run_context.accept("missing-extension", problem, job_context)
    return wheel


def _run_before_build(cell_build: CellBuild) -> None:
    cell_build.job_context.enter("running before-build")
    runtime, folder = cell_build.runtime, cell_build.source_folder
    argv = shell_command(runtime, cell_build.target.wheel.before_build, folder)
    env = cell_build.index_credentials() | cell_build.build_env
    runtime.run(argv, "before-build", env=env, cwd=folder)


def _build(cell_build: CellBuild) -> Path:
    if command := cell_build.target.wheel.build_command:
        return _run_build_command(cell_build, command)
    backend = cell_build.backend()
    must_ask = may_require_more(cell_build.source_folder, cell_build.environment.site)
    if must_ask and (more := backend.extra_requirements("wheel")):
        cell_build.install(more)
    cell_build.job_context.enter("building", compiles=True)
    return backend.build("wheel")


def _run_build_command(cell_build: CellBuild, command: str) -> Path:
    target, output = cell_build.target, cell_build.work / "built"
    build_cache = cell_build.run_context.cache.builds / target.name
    for folder in (output, build_cache):
        folder.mkdir(parents=True, exist_ok=True)
    env = {"WHEELKILN_OUTPUT": str(output), "WHEELKILN_BUILD_CACHE": str(build_cache)}
    if target.nightly:
        env["NIGHTLY_TIME"] = target.nightly.time
    cell_build.job_context.enter("building", compiles=True)
    argv = shell_command(cell_build.runtime, command, cell_build.source_folder)
    cell_build.runtime.run(
        argv, "build-command", env=env | cell_build.build_env, cwd=cell_build.source_folder
    )
    found = list(output.glob("*.whl"))
    if len(found) != 1:
        raise WheelkilnError(
            f"build-command left {len(found)} wheels in $WHEELKILN_OUTPUT, not one."
        )
    return found[0]
