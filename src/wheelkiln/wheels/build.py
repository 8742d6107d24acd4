"""Running a package's own build backend on a workbench."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import WheelkilnError
from ..process import CommandFailed
from ..workspace.build_system import BuildSystem, names, read_build_system
from ..workspace.compilers import explain_build
from .hooks import call_hook
from .workbench import Workbench


def install_requirements(bench: Workbench) -> None:
    bench.activity.enter("installing build requirements")
    cell, wheel = bench.target.cell, bench.target.wheel
    # Without ninja, torch compiles one file at a time.
    helpers = ["ninja"] if cell.torch or cell.cuda else []
    declared = read_build_system(bench.source_folder).requires
    _install(bench, [*declared, *helpers, *wheel.requires])


def build_wheel(bench: Workbench) -> Path:
    install_requirements(bench)
    try:
        if command := bench.target.wheel.before_build:
            bench.activity.enter("running before-build")
            argv = ["sh", "-ec", command]
            bench.runtime.run(argv, "before-build", env=bench.build_env, cwd=bench.source_folder)
        if command := bench.target.wheel.build_command:
            return _run_build_command(bench, command)
        # before-build may have edited it.
        system = read_build_system(bench.source_folder)
        if more := _call_backend(bench, system, "get_requires_for_build_wheel"):
            _install(bench, more)
        bench.activity.enter("building")
        name = _call_backend(bench, system, "build_wheel")
    except CommandFailed as failure:
        raise explain_build(bench.activity, failure, bench.source_root) from None
    finally:
        bench.environment.check_shared_files()
    return Path(name)


def _run_build_command(bench: Workbench, command: str) -> Path:
    target, output = bench.target, bench.work / "built"
    kept = bench.shared.cache.builds / target.name
    for folder in (output, kept):
        folder.mkdir(parents=True, exist_ok=True)
    env = {"WHEELKILN_OUTPUT": str(output), "WHEELKILN_BUILD_CACHE": str(kept)}
    if target.nightly:
        env["NIGHTLY_TIME"] = target.nightly.time
    bench.activity.enter("building")
    argv = ["sh", "-ec", command]
    bench.runtime.run(argv, "build-command", env=env | bench.build_env, cwd=bench.source_folder)
    found = list(output.glob("*.whl"))
    if len(found) != 1:
        raise WheelkilnError(
            f"build-command left {len(found)} wheels in $WHEELKILN_OUTPUT, not one."
        )
    return found[0]


def _install(bench: Workbench, requirements: Iterable[str]) -> None:
    wanted = [text for text in requirements if not _is_replaced_by_cell(bench, text)]
    what = "installing the build requirements"
    bench.environment.install(wanted, what, cwd=bench.source_folder)
    bench.environment.make_private()
    bench.refresh_cuda_home()


def _is_replaced_by_cell(bench: Workbench, text: str) -> bool:
    if not names(text, bench.target.cell.framework):
        return False
    bench.runtime.log.write(f"the cell's {bench.framework} stands in for {text!r}")
    return True


def _call_backend(bench: Workbench, system: BuildSystem, hook: str) -> Any:
    return call_hook(
        bench.runtime, bench.environment, system, hook, bench.build_env, bench.source_folder
    )
