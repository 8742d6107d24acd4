"""The third step: runs auditwheel on a built wheel, corrects its search paths, and labels it."""

import re
from pathlib import Path

from packaging.requirements import Requirement

from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.accelerators.cuda.library_supply import requirement_for
from wheelkiln.config.globs import PathFilter
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.sources.build_system import package_of
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.log import redact
from wheelkiln.system.process import CommandFailed
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.binaries import (
    Binary,
    UnpackedWheel,
    code_digest,
    find_binaries,
    provided_libraries,
)
from wheelkiln.wheels.filenames import WheelName, is_of_an_extra, oldest_glibc

from . import linking
from .base import Progress, StepOptions, source_date_epoch
from .build import BuiltWheel
from .checks.abi import framework_use
from .checks.base import failed_check
from .failed_build import force_build_advice
from .licences import add_licences
from .preload import add_preload
from .toolchain import Toolchain


def repair(
    built: BuiltWheel,
    target: WheelTarget,
    toolchain: Toolchain,
    options: StepOptions,
    progress: Progress,
) -> UnpackedWheel:
    """Return the wheel that users get, made from the one that the build gave."""
    progress.enter("repairing")
    work, table = toolchain.runtime.work, target.wheel
    contents, filename = work / "contents", built.path.name
    wheelfile.unpack(built.path, contents)

    _replace_dependencies(contents, table.replace_dependencies, options, progress)

    if binaries := find_binaries(contents):
        _refuse_foreign_binaries(built, binaries, table.prebuilt)
        if not table.pin and (used := framework_use(binaries, target.cell)):
            raise WheelkilnError(
                "pin = false is for a wheel that links nothing of its framework, and this one uses "
                f"{used}. Remove the key, or link with -Wl,--as-needed if that library is unused."
            )
        tools = linking.find_repair_tools(toolchain)
        own = {binary.path.name for binary in binaries}
        filename = _link(built, contents, target, tools)
        if toolchain.oldest_glibc:
            filename = _claim_no_older_glibc(contents, filename, toolchain.oldest_glibc)
        binaries = find_binaries(contents)
        if bundled := [binary.path.name for binary in binaries if binary.path.name not in own]:
            add_licences(contents, bundled, toolchain, options, progress)
        _require_cuda_libraries(contents, binaries, target, toolchain)
        _clear_executable_stacks(binaries, tools, options, progress)

    wheel = work / wheelfile.label(contents, filename, target)
    wheelfile.pack(contents, wheel, source_date_epoch())
    # The label may have changed the binaries' paths.
    return UnpackedWheel(wheel, contents, find_binaries(contents), is_audited=True)


def _replace_dependencies(
    contents: Path, replaced: dict[str, str], options: StepOptions, progress: Progress
) -> None:
    """Replace the wheel's requirements. One that it lacks, or has only in an extra, is added."""
    if not replaced:
        return
    unused = wheelfile.edit_requirements(contents, replaced, [])
    requirements = wheelfile.requirements_of(contents)
    required = {package_of(r.name) for r in requirements if not is_of_an_extra(r)}

    for name, text in replaced.items():
        is_wanted = package_of(text) == package_of(name)
        if is_wanted and (name in unused or not (";" in text or package_of(name) in required)):
            wheelfile.edit_requirements(contents, {}, [text])
        elif name in unused:
            problem = f"replace-dependencies names {name}, which the wheel doesn't require."
            options.accept("unused-key", problem, progress)


def _refuse_foreign_binaries(
    built: BuiltWheel, binaries: list[Binary], prebuilt: list[str]
) -> None:
    """Raise an error for a binary that this build did not link, unless it is `prebuilt`."""
    if not (built.linked and built.package):
        return
    linked, allowed = set(map(code_digest, built.linked.glob("*"))), PathFilter(prebuilt)
    foreign = [
        binary.name
        for binary in binaries
        if not allowed.matches(binary.name) and code_digest(binary.path) not in linked
    ]
    if foreign:
        raise WheelkilnError(
            f"this build did not compile {', '.join(foreign)}: it was downloaded, or lay in the "
            f"source. {force_build_advice(built.package)} If the file is meant to be "
            "shipped as it is, list it under prebuilt."
        )


def _link(
    built: BuiltWheel, contents: Path, target: WheelTarget, tools: linking.RepairTools
) -> str:
    """Make the binaries in `contents` load on users' machines. Return the wheel's new file name."""
    framework, wheel = framework_of(target.cell), built.path
    requirements = wheelfile.requirements_of(contents)
    if framework:
        requirements.append(Requirement(framework.name))
    installed = linking.libraries_installed_by(requirements, built.site) if built.site else {}

    wheelfile.make_platform_specific(contents)
    linking.link_siblings(find_binaries(contents), tools)
    if "auditwheel" not in target.wheel.skip_checks:
        binaries = find_binaries(contents)
        linking.name_the_c_library(binaries, tools)
        required = installed.keys() & linking.outside_libraries(binaries, binaries)
        wheel = _run_auditwheel(
            built, contents, [*provided_libraries(framework), *sorted(required)], tools
        )

    linking.link_requirements(find_binaries(contents), installed, target.cell.cuda, tools)
    return wheel.name


def _run_auditwheel(
    built: BuiltWheel, contents: Path, left_out: list[str], tools: linking.RepairTools
) -> Path:
    """Replace `contents` with what auditwheel makes of it. It copies in none of `left_out`."""
    wheelfile.pack(contents, built.path, source_date_epoch(), compress=False)
    output = tools.runtime.work / "repaired"
    # `auto` is the oldest manylinux that the symbols allow. Packing again does the compressing.
    argv = [tools.python, "-m", "auditwheel", "repair", "--plat=auto", "-z0"]
    argv += [f"--exclude={name}" for name in left_out]
    argv += ["--wheel-dir", str(output), str(built.path)]
    env = {"LD_LIBRARY_PATH": built.library_path, "SOURCE_DATE_EPOCH": str(source_date_epoch())}
    try:
        tools.runtime.run(argv, "auditwheel", env=tools.env | {n: v for n, v in env.items() if v})
    except CommandFailed as failure:
        raise failed_check("auditwheel", _explain_auditwheel(redact(failure.output))) from None

    wheel = next(output.glob("*.whl"))
    remove_tree(contents)
    wheelfile.unpack(wheel, contents)
    return wheel


def _claim_no_older_glibc(contents: Path, filename: str, minor: int) -> str:
    """Raise the tag to the glibc that the checks run on. Return the wheel's new file name."""
    name = WheelName.of(filename)
    if "manylinux" not in name.platform or oldest_glibc(name.platform) >= minor:
        return filename
    machine = re.sub(r".*manylinux(?:_\d+_)?\d+_", "", name.platform)
    platform = f"manylinux_2_{minor}_{machine}"

    [file] = contents.glob("*.dist-info/WHEEL")
    text = re.sub(r"(?m)^(Tag: .*-).*", rf"\g<1>{platform}", file.read_text(encoding="utf-8"))
    file.write_text("".join(dict.fromkeys(text.splitlines(keepends=True))), encoding="utf-8")
    return filename.replace(f"-{name.platform}.whl", f"-{platform}.whl")


def _explain_auditwheel(output: str) -> str:
    """Return the cause of auditwheel's failure, without its traceback or usage."""
    if missing := re.search(r'required library "(.+)" could not be located', output):
        return (
            f"a binary needs {missing[1]}, which is not in the wheel, in its requirements or on "
            "the library path. Add the package that has it to the dependencies. To have it copied "
            "in, name its package in system-libraries, or its folder in env.LD_LIBRARY_PATH."
        )
    *_, after_traceback = re.split(r'(?m)^  File ".*\n(?:    .*\n)*|^auditwheel.*: error: ', output)
    return excerpt(after_traceback)


def _require_cuda_libraries(
    contents: Path, binaries: list[Binary], target: WheelTarget, toolchain: Toolchain
) -> None:
    """Require NVIDIA's package for each library that is linked, unless the framework brings it."""
    # Without a pin, the user's framework may be built for another CUDA.
    framework = framework_of(target.cell) if target.wheel.pin else None
    has_cuda_already = framework and framework.loads_cuda_runtime

    home, requirements, paths = toolchain.cuda_home, set(), []
    for name in linking.outside_libraries(binaries, binaries):
        library = library_of_file(name)
        if home and library and not (has_cuda_already and library.comes_with_frameworks):
            requirements.add(requirement_for(home, library, name))
            paths += [f"{folder}/{name}" for folder in library.folders(home.toolkit.release)]
    if requirements:
        wheelfile.edit_requirements(contents, {}, sorted(requirements))
        add_preload(contents, sorted(paths))


def _clear_executable_stacks(
    binaries: list[Binary], tools: linking.RepairTools, options: StepOptions, progress: Progress
) -> None:
    for binary in binaries:
        if binary.has_executable_stack:
            problem = (
                f"{binary.name} asks for an executable stack, which glibc 2.41 and later refuse. "
                "Code that needs one, such as a nested function, crashes once the flag is cleared. "
                "If an assembly file only lacks .note.GNU-stack, link with -Wl,-z,noexecstack."
            )
            options.accept("executable-stack", problem, progress)
            tools.patchelf(binary.path, "--clear-execstack")
