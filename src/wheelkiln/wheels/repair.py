"""From the wheel that a build gave to the wheel that users get."""

import os
import sys
import sysconfig
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from ..compiler.events import linked_folder
from ..config.globs import PathFilter
from ..errors import WheelkilnError
from ..runtime.cache import remove_tree
from ..runtime.environment import Environment
from ..runtime.pythons import find_python
from ..workspace import archive
from ..workspace.compilers import source_date_epoch
from .binaries import Binary, code_digest, find_binaries, provided_libraries
from .workbench import Workbench

_AUDITWHEEL_PYTHON = "3.12"


class Repaired(NamedTuple):
    wheel: Path
    version: str
    contents: Path
    binaries: list[Binary]


def repair(bench: Workbench, built: Path) -> Repaired:
    bench.activity.enter("repairing")
    contents = bench.work / "contents"
    archive.unpack(built, contents)
    binaries = find_binaries(contents)
    if binaries:
        if bench.target.wheel.launcher and not bench.target.wheel.dockerfile:
            _refuse_foreign_binaries(bench, binaries)
        python, env = _repair_tools(bench)
        built = _run_auditwheel(bench, built, python, env)
        remove_tree(contents)
        archive.unpack(built, contents)
        for binary in find_binaries(contents):
            _drop_build_paths(bench, binary, env)
    target = bench.target
    filename, labelled = archive.label(
        contents, built.name, target.cell, target.nightly, target.missing_features
    )
    archive.pack(contents, bench.work / filename, int(source_date_epoch()))
    # Repair and the label have changed their paths and their RPATHs.
    repaired = find_binaries(contents) if binaries else []
    return Repaired(bench.work / filename, labelled, contents, repaired)


def _refuse_foreign_binaries(bench: Workbench, binaries: list[Binary]) -> None:
    linked = set(
        map(code_digest, Path(linked_folder(str(bench.compilers.launcher_folder))).glob("*"))
    )
    allowed = PathFilter(bench.target.wheel.prebuilt)
    foreign = [
        b.name
        for b in binaries
        if not allowed.matches(b.name) and code_digest(b.path) not in linked
    ]
    if foreign:
        raise WheelkilnError(
            f"this build did not compile {', '.join(foreign)}: it was downloaded, or lay in the "
            "source. If setup.py fetches a ready-made wheel, set its force-build variable in the "
            "wheel's env. If the file is meant to be shipped as it is, list it under prebuilt."
        )


def _repair_tools(bench: Workbench) -> tuple[str, dict[str, str]]:
    """auditwheel copies libraries from the system that it runs on, so it runs in the runtime."""
    runtime = bench.runtime
    if not runtime.is_container:
        scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
        return sys.executable, {
            "PATH": os.pathsep.join([*scripts, runtime.env["PATH"]]),
            "PYTHONNOUSERSITE": "",
        }
    too_old = bench.target.cell.python in ("3.8", "3.9")
    python = find_python(runtime, _AUDITWHEEL_PYTHON) if too_old else bench.python
    tools = Environment(runtime, python, bench.work / "tools")
    tools.install(
        [_as_installed_here("auditwheel"), _as_installed_here("patchelf")], "installing auditwheel"
    )
    return str(tools.python), tools.activation()


def _as_installed_here(name: str) -> str:
    try:
        return f"{name}=={version(name)}"
    except PackageNotFoundError:
        return name


def _run_auditwheel(bench: Workbench, built: Path, python: str, env: dict[str, str]) -> Path:
    output = bench.work / "repaired"
    excluded = [f"--exclude={name}" for name in provided_libraries(bool(bench.target.cell.torch))]
    # `auto` is the oldest manylinux that the symbols allow. Packing again does the compressing.
    argv = [python, "-m", "auditwheel", "repair", "--plat=auto", "-z0", *excluded]
    search = {
        name: bench.build_env[name]
        for name in ("LD_LIBRARY_PATH", "SOURCE_DATE_EPOCH")
        if name in bench.build_env
    }
    bench.runtime.run([*argv, "--wheel-dir", output, built], "auditwheel", env=env | search)
    return next(output.glob("*.whl"))


def _drop_build_paths(bench: Workbench, binary: Binary, env: dict[str, str]) -> None:
    kept = [entry for entry in binary.search_path if is_relocatable(entry)]
    if kept != binary.search_path:
        # Setting overwrites the old text; removing alone would leave it in the string table.
        kind = [] if binary.uses_runpath else ["--force-rpath"]
        argv = ["patchelf", *kind, "--set-rpath", ":".join(kept) or "$ORIGIN", str(binary.path)]
        bench.runtime.run(argv, "patchelf", env=env)


def is_relocatable(entry: str) -> bool:
    return entry.startswith(("$ORIGIN", "${ORIGIN}"))
