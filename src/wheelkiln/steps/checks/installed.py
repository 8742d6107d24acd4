"""The checks that install a wheel in a new environment, and use it there. None needs a GPU."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.commands.shell import shell_command
from wheelkiln.commands.suite_counts import SuiteCounter, describe_counts, only_skipped, ran_nothing
from wheelkiln.commands.variables import own_variables
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.files import write_json
from wheelkiln.system.log import redact
from wheelkiln.system.process import CommandFailed
from wheelkiln.system.units import counted
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.binaries import Binary, is_provided
from wheelkiln.wheels.filenames import oldest_glibc

from .base import NO_BINARIES, Finding, Subject, failed
from .hidden_source import hide_package_source
from .packages import packages_to_import

_SYMBOLS_SHOWN = 5
_LDD_LINE = re.compile(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", re.MULTILINE)
# The interpreter provides Python's own symbols, and the import check covers those.
_UNDEFINED = re.compile(r"undefined symbol: (?!_?Py)([^\s,]+)[^(]*\((.*)\)")
# std::string under the old ABI is the abbreviation `Ss`; under the new one it is in `__cxx11`:
# https://gcc.gnu.org/onlinedocs/libstdc++/manual/using_dual_abi.html
_STRING_OF_EITHER_ABI = re.compile(r"__cxx11|cxx11|Ss")
_IMPORT_MACHINERY = re.compile(r'(?m)^  File ".*(?:importlib|import_modules\.py).*\n(?:    .*\n)*')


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
    if oldest_glibc(report["sym_tag"]) > oldest_glibc(wheel.name.platform):
        return failed(
            f"its tag is {wheel.name.platform}, but its symbols need {report['sym_tag']}."
        )

    installed = {file.name for file in environment.site.rglob("*.so*")}
    for name in report["external_libs"]:
        if name not in installed and not is_provided(name, subject.framework):
            return failed(
                f"it needs {name}, which its tag doesn't promise that a system has. Bundle it "
                "with `auditwheel repair`, or require a package that has it."
            )
    return Finding(detail=f"its symbols need {report['sym_tag']}")


def check_symbols(subject: Subject, environment: Environment) -> Finding:
    """The loader finds every library and every symbol that the binaries need."""
    if not subject.wheel.binaries:
        return NO_BINARIES
    site, env = environment.site, _user_variables(subject, environment)
    # A package that imports its framework first finds the framework's libraries loaded.
    folders = [site / name for known in FRAMEWORKS.values() for name in known.library_folders]
    if any((site / name).is_dir() for name, f in FRAMEWORKS.items() if f.loads_cuda_runtime):
        folders += sorted(site.glob(f"{cuda.PACKAGE_FOLDERS}lib"))
    search_path = [*map(str, folders), env["LD_LIBRARY_PATH"]]
    env["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))

    binaries = entry_points(subject.wheel.binaries)
    problems = [_loader_problem(subject, binary, environment, env) for binary in binaries]
    return failed("\n".join(filter(None, problems))) if any(problems) else Finding()


def _loader_problem(
    subject: Subject, binary: Binary, environment: Environment, env: dict[str, str]
) -> str | None:
    """Return what `ldd -r` can't resolve for an installed binary, or None."""
    site, report = environment.site, subject.scratch / "ldd.txt"
    argv = [
        "sh",
        "-c",
        'ldd -r "$1" > "$2" 2>&1',
        "sh",
        str(site / binary.installed_name),
        str(report),
    ]
    # The loader may crash on a missing library, once it has reported it.
    status = subject.toolchain.runtime.run(argv, "ldd", env=env, check=False).status
    text = os.fsdecode(report.read_bytes())

    missing = []
    for name, path in _LDD_LINE.findall(text):
        # This machine's own CUDA is not there for the wheel's users.
        if path == "not found" or (library_of_file(name) and not path.startswith(f"{site}/")):
            missing.append(name)
    if missing:
        return (
            f"{binary.name} needs {', '.join(dict.fromkeys(missing))}, which neither the wheel "
            "nor its requirements provide. Add the package that has it to them."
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


def check_import(subject: Subject, environment: Environment) -> Finding:
    """The package imports, then each extension module does, and each library loads."""
    framework, folder = subject.framework, subject.scratch
    # A container sees only the cache, so the scripts are copied into the work folder.
    script = shutil.copy(Path(__file__).with_name("scripts") / "import_modules.py", folder)
    probe = shutil.copy(framework.probe, folder) if framework and framework.probe else None
    binaries = entry_points(subject.wheel.binaries)
    to_load = {
        "framework": framework.name if framework else None,
        "probe": probe and str(probe),
        "packages": packages_to_import(subject.wheel),
        "modules": [binary.module for binary in binaries if binary.module],
        "libraries": [str(environment.site / b.installed_name) for b in binaries if not b.module],
    }
    request, answer = folder / "imports.json", folder / "imported.json"
    write_json(request, to_load)

    argv, env = [environment.python, script, request, answer], _user_variables(subject, environment)
    try:
        subject.toolchain.runtime.run(argv, "importing it", env=env, cwd=folder)
    except CommandFailed as failure:
        return _explain_import(failure, subject.wheel.contents)
    if not answer.exists():
        return failed("importing it ended the interpreter")
    found = json.loads(answer.read_bytes())
    return Finding(cxx11_abi=found.get("cxx11_abi"), loaded_files=frozenset(found["loaded"]))


def _explain_import(failure: CommandFailed, contents: Path) -> Finding:
    """Return the finding for a wheel that doesn't import. `contents` holds it, unpacked."""
    output = _IMPORT_MACHINERY.sub("", redact(failure.output))
    problem = str(failure).partition("\n")[0] + "\n" + excerpt(output)
    shipped = {path.name.partition(".")[0] for path in contents.iterdir()}
    missing = re.search(r"No module named '(\w+)", output)
    if not missing or missing[1] in shipped:
        return failed(problem)
    name = missing[1]
    return failed(
        f"{problem}\nNeither the wheel nor its requirements have {name}.",
        "Add its package to the dependencies, or give the wheel "
        f'replace-dependencies = {{ {name} = "{name}" }}.',
    )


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
    env |= own_variables(table) | _user_variables(subject, environment)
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


def entry_points(binaries: list[Binary]) -> list[Binary]:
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


def _user_variables(subject: Subject, environment: Environment) -> dict[str, str]:
    """Return a user's variables. Of CUDA they lend the wheel only a stub of the driver."""
    home, driver = subject.toolchain.cuda_home, ""
    if home and needs_driver(subject.wheel.binaries):
        if not home.driver_folder.exists():
            home.assemble([])
        driver = str(home.driver_folder)
    return {**environment.activation(), "LD_LIBRARY_PATH": driver, **subject.variables}
