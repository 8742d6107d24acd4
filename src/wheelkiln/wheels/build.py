"""Running a package's own build backend on a workbench."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..config.decode import parse_toml
from ..errors import WheelkilnError
from ..process import CommandFailed, Finished
from ..report.excerpt import excerpt, first_compiler_error
from .workbench import Workbench

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_LEGACY_REQUIRES = ["setuptools>=40.8.0", "wheel"]


def run_script(
    bench: Workbench, name: str, arguments: list[str], what: str, env: dict[str, str], cwd: Path
) -> Finished:
    """Run one of `scripts/` under the cell's Python, which sees only the cache."""
    copy = shutil.copyfile(Path(__file__).with_name("scripts") / name, bench.work / "tmp" / name)
    return bench.runtime.run([bench.environment.python, copy, *arguments], what, env=env, cwd=cwd)


def install_requirements(bench: Workbench) -> None:
    bench.activity.enter("installing build requirements")
    cell, wheel = bench.target.cell, bench.target.wheel
    # Without ninja, torch compiles one file at a time.
    helpers = ["ninja"] if cell.torch or cell.cuda else []
    declared = _build_system(bench).get("requires", _LEGACY_REQUIRES)
    _install(bench, [*declared, *helpers, *wheel.requires])


def build_wheel(bench: Workbench) -> Path:
    install_requirements(bench)
    try:
        if command := bench.target.wheel.before_build:
            bench.activity.enter("running before-build")
            argv = ["sh", "-ec", command]
            bench.runtime.run(argv, "before-build", env=bench.build_env, cwd=bench.source_folder)
        if more := _call_backend(bench, "get_requires_for_build_wheel"):
            _install(bench, more)
        bench.activity.enter("building")
        name = _call_backend(bench, "build_wheel")
    except CommandFailed as failure:
        raise _explain(bench, failure) from None
    finally:
        bench.environment.check_shared_files()
    return bench.work / "built" / str(name)


def _build_system(bench: Workbench) -> dict[str, Any]:
    file = bench.source_folder / "pyproject.toml"
    document = (
        parse_toml(file.read_bytes(), "the source's pyproject.toml") if file.is_file() else {}
    )
    return dict(document.get("build-system", {}))


def _install(bench: Workbench, requirements: Iterable[str]) -> None:
    wanted = [text for text in requirements if not _is_replaced_by_cell(bench, text)]
    what = "installing the build requirements"
    bench.environment.install(wanted, what, cwd=bench.source_folder)
    bench.environment.make_private()
    bench.refresh_cuda_home()


def _is_replaced_by_cell(bench: Workbench, text: str) -> bool:
    try:
        is_torch = canonicalize_name(Requirement(text).name) == "torch"
    except InvalidRequirement:
        return False
    if is_torch and bench.torch:
        bench.runtime.log.write(f"the cell's torch {bench.torch.version} stands in for {text!r}")
    return is_torch and bench.torch is not None


def _call_backend(bench: Workbench, hook: str) -> Any:
    system = _build_system(bench)
    answer, built = bench.work / "tmp/answer.json", bench.work / "built"
    built.mkdir(exist_ok=True)
    answer.unlink(missing_ok=True)
    arguments = [hook, system.get("build-backend", _LEGACY_BACKEND), str(answer), str(built)]
    arguments += system.get("backend-path", [])
    finished = run_script(
        bench, "call_backend.py", arguments, "the build", bench.build_env, bench.source_folder
    )
    if not answer.exists():
        raise CommandFailed("the build ended early, and so", finished)
    return json.loads(answer.read_text(encoding="utf-8"))


def _explain(bench: Workbench, failure: CommandFailed) -> WheelkilnError:
    """What went wrong first, which is seldom what a build prints last."""
    tally, log = bench.activity.tally, bench.runtime.log.path
    if tally:
        tally.update()
        if tally.errors:
            return WheelkilnError(tally.errors[0])
    if log and log.exists() and "No space left on device" not in failure.output:
        with log.open(encoding="utf-8", errors="replace") as lines:
            if error := first_compiler_error(lines):
                # The error may be a harmless probe's, so the build's last word goes with it.
                last = excerpt(failure.output).rpartition("\n")[2]
                return WheelkilnError(f"{error}\n{last}".replace(f"{bench.source_root}/", ""))
    return failure
