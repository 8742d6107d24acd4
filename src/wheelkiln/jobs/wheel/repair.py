"""Makes a built wheel portable: runs auditwheel, drops build paths, and labels it."""

import os
import sys
import sysconfig
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from wheelkiln.artifacts import wheelfile
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.compilers import source_date_epoch
from wheelkiln.config.globs import PathFilter
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.launcher.api import linked_folder
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment

from .binaries import Binary, code_digest, find_binaries, provided_libraries

_AUDITWHEEL_PYTHON = "3.12"


class Repaired(NamedTuple):
    """A finished wheel, with the folder that holds its unpacked contents."""

    wheel: Path
    version: str
    contents: Path
    binaries: list[Binary]


def repair(cell_build: CellBuild, built: Path) -> Repaired:
    """Return the wheel that users get, made from the one that the build gave."""
    cell_build.job_context.enter("repairing")
    contents = cell_build.work / "contents"
    wheelfile.unpack(built, contents)
    binaries = find_binaries(contents)
    if binaries:
        if cell_build.target.wheel.launcher and not cell_build.target.wheel.dockerfile:
            _refuse_foreign_binaries(cell_build, binaries)
        python, env = _repair_tools(cell_build)
        built = _run_auditwheel(cell_build, built, python, env)
        remove_tree(contents)
        wheelfile.unpack(built, contents)
        for binary in find_binaries(contents):
            _drop_build_paths(cell_build, binary, env)
    target = cell_build.target
    filename, labelled = wheelfile.label(
        contents, built.name, target.cell, target.nightly, target.missing_features
    )
    wheelfile.pack(contents, cell_build.work / filename, int(source_date_epoch()))
    # Repair and the label have changed their paths and their RPATHs.
    repaired = find_binaries(contents) if binaries else []
    return Repaired(cell_build.work / filename, labelled, contents, repaired)


def _refuse_foreign_binaries(cell_build: CellBuild, binaries: list[Binary]) -> None:
    """Raise an error for a binary that this build did not link, unless it is `prebuilt`."""
    linked = set(
        map(code_digest, Path(linked_folder(str(cell_build.compilers.launcher_folder))).glob("*"))
    )
    allowed = PathFilter(cell_build.target.wheel.prebuilt)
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


def _repair_tools(cell_build: CellBuild) -> tuple[str, dict[str, str]]:
    """Return the Python that has auditwheel, and the variables to run it with.

    auditwheel copies libraries from the system that it runs on, so a container needs its own.
    """
    runtime = cell_build.runtime
    if not runtime.is_container:
        scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
        return sys.executable, {
            "PATH": os.pathsep.join([*scripts, runtime.env["PATH"]]),
            "PYTHONNOUSERSITE": "",
        }
    too_old = cell_build.target.cell.python in ("3.8", "3.9")
    python = find_python(runtime, _AUDITWHEEL_PYTHON) if too_old else cell_build.python
    tools = Environment(runtime, python, cell_build.work / "tools")
    tools.install(
        [_as_installed_here("auditwheel"), _as_installed_here("patchelf")], "installing auditwheel"
    )
    return str(tools.python), tools.activation()


def _as_installed_here(name: str) -> str:
    """Return a requirement on the version of a package that wheelkiln itself uses."""
    try:
        return f"{name}=={version(name)}"
    except PackageNotFoundError:
        return name


def _run_auditwheel(cell_build: CellBuild, built: Path, python: str, env: dict[str, str]) -> Path:
    output = cell_build.work / "repaired"
    excluded = [
        f"--exclude={name}" for name in provided_libraries(framework_of(cell_build.target.cell))
    ]
    # `auto` is the oldest manylinux that the symbols allow. Packing again does the compressing.
    argv = [python, "-m", "auditwheel", "repair", "--plat=auto", "-z0", *excluded]
    search = {
        name: cell_build.build_env[name]
        for name in ("LD_LIBRARY_PATH", "SOURCE_DATE_EPOCH")
        if name in cell_build.build_env
    }
    cell_build.runtime.run([*argv, "--wheel-dir", output, built], "auditwheel", env=env | search)
    return next(output.glob("*.whl"))


def _drop_build_paths(cell_build: CellBuild, binary: Binary, env: dict[str, str]) -> None:
    """Remove the RPATH entries that are not relative to the binary."""
    kept = [entry for entry in binary.search_path if is_relocatable(entry)]
    if kept != binary.search_path:
        # Setting overwrites the old text; removing alone would leave it in the string table.
        kind = [] if binary.uses_runpath else ["--force-rpath"]
        argv = ["patchelf", *kind, "--set-rpath", ":".join(kept) or "$ORIGIN", str(binary.path)]
        cell_build.runtime.run(argv, "patchelf", env=env)


def is_relocatable(entry: str) -> bool:
    """Return whether an RPATH entry is relative to the binary's own folder."""
    return entry.startswith(("$ORIGIN", "${ORIGIN}"))
