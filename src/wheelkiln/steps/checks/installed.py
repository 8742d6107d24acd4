"""The checks that install a wheel in a new environment, and use it there. None needs a GPU."""

import csv
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.commands.shell import shell_command
from wheelkiln.commands.suite_counts import SuiteCounter, describe_counts, only_skipped, ran_nothing
from wheelkiln.commands.variables import own_variables
from wheelkiln.environments.cell import installed_distributions
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.steps.known_causes import advice_for
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.process import CommandFailed
from wheelkiln.system.units import counted
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.binaries import Binary, dynamic_symbols, is_provided
from wheelkiln.wheels.filenames import is_of_an_extra, oldest_glibc, read_requirements

from .base import NO_BINARIES, Finding, Subject, failed
from .hidden_source import hide_package_source

_SYMBOLS_SHOWN = 5
_NVIDIA_LIBRARY = re.compile(r"\blib(?:cu(?!rl|ps)|nv|nccl|npp)\w*\.so")
_CUDA_PACKAGE = re.compile(r"cuda.toolkit|nvidia.cu", re.IGNORECASE)
_LDD_LINE = re.compile(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", re.MULTILINE)
# The interpreter provides Python's own symbols, and the import check covers those.
_UNDEFINED = re.compile(r"undefined symbol: (?!_?Py)([^\s,]+)[^(]*\((.*)\)")
# std::string under the old ABI is the abbreviation `Ss`; under the new one it is in `__cxx11`:
# https://gcc.gnu.org/onlinedocs/libstdc++/manual/using_dual_abi.html
_STRING_OF_EITHER_ABI = re.compile(r"__cxx11|cxx11|Ss")


def check_install(subject: Subject, environment: Environment) -> Finding:
    """The wheel installs, with its requirements, beside the cell's framework."""
    try:
        environment.install_wheel(subject.wheel.path)
    except CommandFailed as failure:
        if "No solution found" not in failure.output:
            raise
        return failed(
            str(failure),
            "If a requirement is stale, replace-dependencies can loosen it, as in "
            '{ numpy = "numpy" }, or remove it.',
        )

    # Installers let one package overwrite another's file in silence.
    owners: dict[str, tuple[str, str]] = {}
    own = canonicalize_name(subject.wheel.name.project)
    for name, distribution in installed_distributions([str(environment.site)]).items():
        for file, digest, _ in csv.reader((distribution.read_text("RECORD") or "").splitlines()):
            other, other_digest = owners.setdefault(file, (name, digest))
            if own in (name, other) and digest and other_digest not in ("", digest):
                names = " and ".join(sorted([name, other]))
                return failed(f"{names} both install {file}, with other contents. Leave it out.")
    return Finding()


def check_platform_tag(subject: Subject, environment: Environment) -> Finding:
    """The binaries need no more of a system than the wheel's manylinux tag promises."""
    wheel = subject.wheel
    if not wheel.binaries:
        return NO_BINARIES
    if wheel.is_audited:
        return Finding()
    if wheel.name.platform.startswith("linux_"):
        return Finding("skipped", "its tag promises nothing, and PyPI refuses it")
    if wheel.name.platform == "any":
        return failed(f"the wheel is tagged for any platform, but holds {wheel.binaries[0].name}.")

    # With an empty library path, since it would count the symbols of this machine's libraries too.
    options = ["--json", f"--ldpaths={subject.scratch}"]
    finished = process.query(
        [sys.executable, "-P", "-m", "auditwheel", "show", *options, wheel.path]
    )
    if finished.status:
        raise process.failure_of(
            "auditwheel", finished._replace(output=finished.errors + finished.output)
        )
    report = json.loads(finished.output)
    if oldest_glibc(report["sym_tag"]) > _oldest_glibc_of_users(subject, environment):
        return failed(
            f"its tag is {wheel.name.platform}, but its symbols need {report['sym_tag']}."
        )

    installed = {file.name for file in environment.site.rglob("*.so*")}
    for name in report["external_libs"]:
        is_for_others = is_provided(name, subject.framework) or names_optional_cuda_library(
            name, subject
        )
        # A merged wheel names its own shared libraries by their paths.
        if not (is_for_others or name in installed or name.startswith("$ORIGIN/")):
            return failed(
                f"it needs {name}, which its tag doesn't promise that a system has. Bundle it "
                "with `auditwheel repair`, or require a package that has it."
            )
    return Finding(detail=f"its symbols need {report['sym_tag']}")


def _oldest_glibc_of_users(subject: Subject, environment: Environment) -> float:
    """Return the minor version of the oldest glibc that both the wheel and its framework allow."""
    oldest = oldest_glibc(subject.wheel.name.platform)
    if subject.framework:
        for file in environment.site.glob(f"{subject.framework.name}-*/WHEEL"):
            if "manylinux" in (tags := file.read_text(encoding="utf-8")):
                oldest = max(oldest, oldest_glibc(tags))
    return oldest


def check_symbols(subject: Subject, environment: Environment) -> Finding:
    """The loader finds every library and every symbol that the libraries and programs need."""
    binaries = subject.wheel.binaries
    if not binaries:
        return NO_BINARIES
    programs = [binary for binary in binaries if binary.is_program]
    problems, excused = [], 0
    for binary in (*directly_loaded(binaries), *programs):
        resolved = _resolve(subject, binary, environment)
        if problem := _loader_problem(subject, binary, resolved, environment):
            if _is_optional(binary, resolved.missing, subject, environment):
                excused += 1
            else:
                problems.append(problem)

    if problems:
        text = "\n".join(problems)
        return failed(text, "\n".join(advice_for(text)))
    detail = f"not for this environment: {counted(excused, 'file')}"
    return Finding(detail=detail if excused else "")


def names_optional_cuda_library(text: str, subject: Subject) -> bool:
    """Return whether a text names a library of NVIDIA's, and the wheel offers those as an extra."""
    extras = [r.name for r in read_requirements(subject.wheel.path) if is_of_an_extra(r)]
    return bool(_NVIDIA_LIBRARY.search(text)) and any(map(_CUDA_PACKAGE.match, extras))


def is_optional_and_unresolved(binary: Binary, subject: Subject, environment: Environment) -> bool:
    """Return whether the loader can't resolve a binary that the wheel's users can do without."""
    resolved = _resolve(subject, binary, environment)
    if not _loader_problem(subject, binary, resolved, environment):
        return False
    return _is_optional(binary, resolved.missing, subject, environment)


def _is_optional(
    binary: Binary, missing: list[str], subject: Subject, environment: Environment
) -> bool:
    """Return whether users can do without a binary. `missing` has the libraries that it lacks."""
    if missing and all(names_optional_cuda_library(name, subject) for name in missing):
        return True

    # Some wheels hold a build of one library for each CUDA, GPU maker or torch, and load one.
    libraries = [other for other in directly_loaded(subject.wheel.binaries) if not other.module]
    own = _exported(binary) if binary in libraries else set()
    for other in libraries if own else []:
        is_twin = other.path.name == binary.path.name
        is_beside = bool(missing) and other.path.parent == binary.path.parent
        is_alike = (is_twin or is_beside) and len(own & _exported(other)) > len(own) / 2
        if not is_alike:
            continue
        if not _loader_problem(subject, other, _resolve(subject, other, environment), environment):
            return True
    return False


def _exported(binary: Binary) -> set[str]:
    """Return what a binary defines, without the inline functions that every library may have."""
    return {
        symbol.name
        for symbol in dynamic_symbols([binary])
        if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["bind"] == "STB_GLOBAL"
    }


class _Resolved(NamedTuple):
    """What `ldd -r` says of an installed binary."""

    status: int
    output: str
    missing: list[str]


def _resolve(subject: Subject, binary: Binary, environment: Environment) -> _Resolved:
    """Run `ldd -r` on a binary, at the path that it is installed to."""
    site, env = environment.site, user_variables(subject, environment)
    if not binary.is_program:
        # A package that imports its framework first finds the framework's libraries loaded.
        folders = [site / name for known in FRAMEWORKS.values() for name in known.library_folders]
        if any((site / name).is_dir() for name, f in FRAMEWORKS.items() if f.loads_cuda_runtime):
            folders += sorted(site.glob(f"{cuda.PACKAGE_FOLDERS}lib"))
        search_path = [*map(str, folders), env["LD_LIBRARY_PATH"]]
        env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))

    # https://packaging.python.org/en/latest/specifications/binary-distribution-format/#the-data-directory
    in_data = re.fullmatch(r"[^/]+\.data/(scripts|data)/(.+)", binary.name)
    path = site / binary.installed_name
    if in_data:
        path = environment.path / {"scripts": "bin", "data": ""}[in_data[1]] / in_data[2]

    report = subject.scratch / "ldd.txt"
    ldd = subject.toolchain.emulator.ldd if subject.toolchain.emulator else "ldd"
    argv = ["sh", "-c", '"$1" -r "$2" > "$3" 2>&1', "sh", str(ldd), str(path), str(report)]
    # The loader may crash on a missing library, once it has reported it.
    status = subject.toolchain.runtime.run(argv, "ldd", env=env, check=False).status
    output = os.fsdecode(report.read_bytes())

    missing = []
    for name, found in _LDD_LINE.findall(output):
        # This machine's own CUDA is not there for the wheel's users.
        is_installed = os.path.normpath(found).startswith(f"{environment.path}/")
        if found == "not found" or (library_of_file(name) and not is_installed):
            missing.append(name)
    return _Resolved(status, output, list(dict.fromkeys(missing)))


def _loader_problem(
    subject: Subject, binary: Binary, resolved: _Resolved, environment: Environment
) -> str | None:
    """Return what the loader can't resolve for an installed binary, or None."""
    site = environment.site
    status, text, missing = resolved
    if shipped := [other.name for other in subject.wheel.binaries if other.soname in missing]:
        return (
            f"{binary.name} can't find {', '.join(shipped)} from where it is installed. Put it "
            "into the package, and start it from an entry of [project.scripts]."
        )
    if missing:
        return (
            f"{binary.name} needs {', '.join(missing)}, which neither the wheel nor its "
            "requirements provide. Add the package that has it to them."
        )
    if status:
        return f"ldd can't load {binary.name}:\n{excerpt(text)}"

    ours = {os.path.realpath(site / other.installed_name) for other in subject.wheel.binaries}
    symbols = [name for name, file in _UNDEFINED.findall(text) if os.path.realpath(file) in ours]
    if not symbols:
        return None
    return _explain_symbols(subject, binary, list(dict.fromkeys(symbols)), environment)


def _explain_symbols(
    subject: Subject, binary: Binary, symbols: list[str], environment: Environment
) -> str:
    shown, framework = symbols[:_SYMBOLS_SHOWN], subject.framework
    readable = subject.toolchain.runtime.ask(["c++filt", *shown]) or "\n".join(shown)
    provider = "its libraries"
    fix = "A source file or a library is probably missing from the extension."
    if framework:
        provider = f"{framework.name} {environment.version_of(framework.name)}"
    if framework and any(map(_STRING_OF_EITHER_ABI.search, symbols)):
        fix = (
            f"It may be built for the other C++ ABI than {provider}: remove any "
            "-D_GLIBCXX_USE_CXX11_ABI of the build's own, and keep the framework's."
        )
    count = counted(len(symbols), "undefined symbol")
    return f"{binary.name} has {count} that {provider} can't resolve. {fix}\n{readable}"


def check_test_command(subject: Subject, environment: Environment) -> Finding:
    """`test-command` passes against the installed wheel, with the package's source out of reach."""
    table, source, runtime = subject.target.wheel, subject.source, subject.toolchain.runtime
    if not table.test_command:
        return Finding("skipped", "there is no test command")
    folder = source.package if source else Path.cwd()
    environment.install(table.test_requires, "installing test-requires", cwd=folder)
    environment.make_private()
    if source:
        hide_package_source(source.root, folder, subject.wheel.path)

    counter = SuiteCounter(runtime.work / "counter")
    env = runtime.indexes.env() if subject.options.is_own_source else {}
    env |= own_variables(table) | user_variables(subject, environment)
    env |= counter.variables(env, environment.site)
    argv = shell_command(runtime, table.test_command, folder)
    finished = runtime.run(argv, "", env=env, cwd=folder, check=False)

    counts = counter.read(finished.output)
    if finished.status and not only_skipped(finished.status, counts):
        raise process.failure_of(table.test_command, finished)
    environment.require_installed(subject.wheel.path)
    if ran_nothing(counts):
        return Finding("skipped", f"ran no test{describe_counts(counts)}", test_counts=counts)
    return Finding(detail=describe_counts(counts).strip(" ()"), test_counts=counts)


def directly_loaded(binaries: list[Binary]) -> list[Binary]:
    """Return the extension modules, and the libraries in site-packages that no other binary loads.

    The other libraries can't be checked alone: they may use symbols of the one that loads them.
    """
    needed = {name for binary in binaries for name in binary.needed}
    found = []
    for binary in binaries:
        is_in_site = not binary.installed_name.partition("/")[0].endswith(".data")
        if binary.is_library and is_in_site and (binary.module or binary.soname not in needed):
            found.append(binary)
    return found


def needs_driver(binaries: list[Binary]) -> bool:
    """Return whether a binary links a library that only a GPU's driver installs."""
    return any(name in cuda.DRIVER_LIBRARIES for binary in binaries for name in binary.needed)


def user_variables(subject: Subject, environment: Environment) -> dict[str, str]:
    """Return a user's variables. Of CUDA they lend the wheel only a stub of the driver."""
    home, driver = subject.toolchain.cuda_home, ""
    if home and needs_driver(subject.wheel.binaries):
        if not home.driver_folder.exists():
            home.assemble([])
        driver = str(home.driver_folder)
    return {**environment.activation(), "LD_LIBRARY_PATH": driver, **subject.variables}
