"""Makes a built wheel portable: runs auditwheel, corrects its search paths, and labels it."""

import re
from pathlib import Path

from wheelkiln.config.globs import PathFilter
from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import linked_folder
from wheelkiln.sources.build_system import package_of
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.log import redact
from wheelkiln.system.process import CommandFailed
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.binaries import Binary, UnpackedWheel, code_digest, find_binaries

from .cell_build import CellBuild
from .checks.abi import refuse_framework_calls
from .checks.failures import failed_check
from .compilers import source_date_epoch
from .failed_build import force_build_advice
from .linking import Linker
from .repair_tools import repair_tools


def repair(cell_build: CellBuild, built: Path) -> UnpackedWheel:
    """Return the wheel that users get, made from the one that the build gave."""
    cell_build.job_context.enter("repairing")
    target, contents = cell_build.target, cell_build.work / "contents"
    wheelfile.unpack(built, contents)
    _replace_dependencies(cell_build, contents)
    binaries = find_binaries(contents)
    if binaries:
        if target.wheel.launcher and not target.wheel.dockerfile:
            _refuse_foreign_binaries(cell_build, binaries)
        built = _repair_binaries(cell_build, built, contents)
    if not target.wheel.pin:
        refuse_framework_calls(binaries, target.cell)
    filename, labelled = wheelfile.label(contents, built.name, target)
    wheelfile.pack(contents, cell_build.work / filename, int(source_date_epoch()))
    # Repair and the label have changed their paths and their RPATHs.
    repaired = find_binaries(contents) if binaries else []
    return UnpackedWheel(cell_build.work / filename, labelled, contents, repaired)


def _replace_dependencies(cell_build: CellBuild, contents: Path) -> None:
    replaced = cell_build.target.wheel.replace_dependencies
    for name in wheelfile.edit_requirements(contents, replaced, []) if replaced else []:
        if package_of(replaced[name]) == package_of(name):
            wheelfile.edit_requirements(contents, {}, [replaced[name]])
        else:
            problem = f"replace-dependencies names {name}, which the wheel doesn't require."
            cell_build.run_context.accept("unused-key", problem, cell_build.job_context)


def _repair_binaries(cell_build: CellBuild, built: Path, contents: Path) -> Path:
    """Make the binaries in `contents` load on users' machines. Return a wheel of the right name."""
    python, env = repair_tools(cell_build)
    wheelfile.make_platform_specific(contents)
    linker = Linker(cell_build, contents, env)
    linker.link_siblings()
    if "auditwheel" not in cell_build.target.wheel.skip_checks:
        linker.name_the_c_library()
        wheelfile.pack(contents, built, int(source_date_epoch()), compress=False)
        built = _run_auditwheel(cell_build, built, python, env, linker.libraries_left_out())
        remove_tree(contents)
        wheelfile.unpack(built, contents)
    linker.link_requirements()
    for binary in find_binaries(contents):
        if binary.has_executable_stack:
            problem = (
                f"{binary.name} asks for an executable stack, which glibc 2.41 and later refuse. "
                "Code that needs one, such as a nested function, crashes once the flag is cleared. "
                "If an assembly file only lacks .note.GNU-stack, link with -Wl,-z,noexecstack."
            )
            cell_build.run_context.accept("executable-stack", problem, cell_build.job_context)
            argv = ["patchelf", "--clear-execstack", str(binary.path)]
            cell_build.runtime.run(argv, "patchelf", env=env)
    return built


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
            f"source. {force_build_advice(cell_build.source_folder)} If the file is meant to be "
            "shipped as it is, list it under prebuilt."
        )


def _run_auditwheel(
    cell_build: CellBuild, built: Path, python: str, env: dict[str, str], left_out: list[str]
) -> Path:
    output = cell_build.work / "repaired"
    # `auto` is the oldest manylinux that the symbols allow. Packing again does the compressing.
    argv = [python, "-m", "auditwheel", "repair", "--plat=auto", "-z0"]
    argv += [f"--exclude={name}" for name in left_out]
    argv += ["--wheel-dir", str(output), str(built)]
    search = {
        name: cell_build.build_env[name]
        for name in ("LD_LIBRARY_PATH", "SOURCE_DATE_EPOCH")
        if name in cell_build.build_env
    }
    try:
        cell_build.runtime.run(argv, "auditwheel", env=env | search)
    except CommandFailed as failure:
        raise failed_check("auditwheel", _explain_auditwheel(redact(failure.output))) from None
    return next(output.glob("*.whl"))


def _explain_auditwheel(output: str) -> str:
    """Return the cause of auditwheel's failure, without its traceback or usage."""
    if missing := re.search(r'required library "(.+)" could not be located', output):
        return (
            f"a binary needs {missing[1]}, which is not in the wheel, in its requirements or on "
            "the library path. Add the package that has it to the dependencies, or add its folder "
            "to env.LD_LIBRARY_PATH to have it copied in."
        )
    *_, after_traceback = re.split(r'(?m)^  File ".*\n(?:    .*\n)*|^auditwheel.*: error: ', output)
    return excerpt(after_traceback)
