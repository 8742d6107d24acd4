"""Running a package's own build backend on a workbench."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from wheelkiln.buildenv.backend import call_hook
from wheelkiln.buildenv.build_system import BuildSystem, names, read_build_system
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.compilers import explain_build
from wheelkiln.errors import WheelkilnError
from wheelkiln.system.process import CommandFailed


def install_requirements(cell_build: CellBuild) -> None:
    cell_build.job_context.enter("installing build requirements")
    cell, wheel = cell_build.target.cell, cell_build.target.wheel
    # Without ninja, torch compiles one file at a time.
    helpers = ["ninja"] if cell.torch or cell.cuda else []
    declared = read_build_system(cell_build.source_folder).requires
    _install(cell_build, [*declared, *helpers, *wheel.requires])


def build_wheel(cell_build: CellBuild) -> Path:
    install_requirements(cell_build)
    try:
        if command := cell_build.target.wheel.before_build:
            cell_build.job_context.enter("running before-build")
            argv = ["sh", "-ec", command]
            cell_build.runtime.run(
                argv, "before-build", env=cell_build.build_env, cwd=cell_build.source_folder
            )
        if command := cell_build.target.wheel.build_command:
            return _run_build_command(cell_build, command)
        # before-build may have edited it.
        system = read_build_system(cell_build.source_folder)
        if more := _call_backend(cell_build, system, "get_requires_for_build_wheel"):
            _install(cell_build, more)
        cell_build.job_context.enter("building")
        name = _call_backend(cell_build, system, "build_wheel")
    except CommandFailed as failure:
        raise explain_build(cell_build.job_context, failure, cell_build.source_root) from None
    finally:
        cell_build.environment.check_shared_files()
    return Path(name)


def _run_build_command(cell_build: CellBuild, command: str) -> Path:
    target, output = cell_build.target, cell_build.work / "built"
    kept = cell_build.run_context.cache.builds / target.name
    for folder in (output, kept):
        folder.mkdir(parents=True, exist_ok=True)
    env = {"WHEELKILN_OUTPUT": str(output), "WHEELKILN_BUILD_CACHE": str(kept)}
    if target.nightly:
        env["NIGHTLY_TIME"] = target.nightly.time
    cell_build.job_context.enter("building")
    argv = ["sh", "-ec", command]
    cell_build.runtime.run(
        argv, "build-command", env=env | cell_build.build_env, cwd=cell_build.source_folder
    )
    found = list(output.glob("*.whl"))
    if len(found) != 1:
        raise WheelkilnError(
            f"build-command left {len(found)} wheels in $WHEELKILN_OUTPUT, not one."
        )
    return found[0]


def _install(cell_build: CellBuild, requirements: Iterable[str]) -> None:
    wanted = [text for text in requirements if not _is_replaced_by_cell(cell_build, text)]
    what = "installing the build requirements"
    cell_build.environment.install(wanted, what, cwd=cell_build.source_folder)
    cell_build.environment.make_private()
    cell_build.refresh_cuda_home()


def _is_replaced_by_cell(cell_build: CellBuild, text: str) -> bool:
    if not names(text, cell_build.target.cell.framework):
        return False
    cell_build.runtime.log.write(f"the cell's {cell_build.framework} stands in for {text!r}")
    return True


def _call_backend(cell_build: CellBuild, system: BuildSystem, hook: str) -> Any:
    return call_hook(
        cell_build.runtime,
        cell_build.environment,
        system,
        hook,
        cell_build.build_env,
        cell_build.source_folder,
    )
