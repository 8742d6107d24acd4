"""The checks that use every module, library and entry point of an installed wheel."""

import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import msgspec

from wheelkiln.config.accept import if_accepted
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.steps.known_causes import advice_for
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt
from wheelkiln.system.files import write_json
from wheelkiln.system.log import redact
from wheelkiln.toolchain.oldest_system import oldest_system_command
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.contents import installed_path, member_names
from wheelkiln.wheels.filenames import oldest_glibc

from .base import Finding, Subject, failed
from .installed import (
    directly_loaded,
    is_optional_and_unresolved,
    names_optional_cuda_library,
    user_variables,
)
from .packages import packages_to_import, python_modules, top_level_names

_PROBLEMS_SHOWN = 3
# How long one module may take to import.
_SECONDS, _EMULATION_FACTOR = 60, 10
_TOO_NEW = re.compile(r"version `\w+_[\d.]+' not found \(required by (.+?)\)")
_OUR_FRAMES = re.compile(r'(?m)^  File ".*(?:importlib|import_modules\.py).*\n(?:    .*\n)*')
# What libstdc++ prints for an exception that nothing catches. torch adds a stack trace to it.
_ABORT = re.compile(r"terminate called.*?(?=\nException raised from|\nframe #|\Z)", re.DOTALL)
_ERRORS_OF_A_FILE = ("FileNotFoundError", "ImportError", "SyntaxError", "IndentationError")
_HARMS = {
    "subnormals": "makes the whole process flush subnormal floats to zero, as a library does that "
    "an older gcc has linked with -ffast-math or -Ofast. Pass that flag to the compiler alone.",
    "gil": "turns the GIL back on. Declare Py_mod_gil in the module, or leave the free-threaded "
    "Python out of the matrix.",
}


class _Error(msgspec.Struct):
    type: str
    """An exception's class, or the signal that ended the process."""
    module: str | None = None
    """The module that an ImportError is about."""
    file: str = ""


class _Attempt(msgspec.Struct):
    """A line of `scripts/import_modules.py`'s answer."""

    unit: str
    """A kind, such as `module`, and its name."""
    error: _Error | None = None
    output: str = ""
    harms: list[str] = []
    mapped: list[str] = []
    asked: bool = False
    """Whether the wheel's code asked about a GPU."""
    cxx11_abi: bool | None = None

    @property
    def kind(self) -> str:
        """What was tried: `package`, `extension`, `library`, `entry-point` or `module`."""
        return self.unit.partition(" ")[0]

    @property
    def name(self) -> str:
        """The module, the entry point, or the library's full path."""
        return self.unit.partition(" ")[2]


class _Trial(NamedTuple):
    """All that was tried with one installed wheel."""

    attempts: dict[int, list[_Attempt]]
    """By pretended GPU. The key 0 stands for no GPU, and is always there."""
    system: str
    """Which glibc it was tried on, in words, if the wheel was built for an old one."""
    warning: str = ""


# The two checks share their processes, since importing a framework takes seconds.
_trials: WeakKeyDictionary[Environment, _Trial] = WeakKeyDictionary()


def check_import(subject: Subject, environment: Environment) -> Finding:
    """The package imports, and each extension module and library loads without doing harm."""
    return _judge(subject, environment, ("package", "extension", "library"))


def check_modules(subject: Subject, environment: Environment) -> Finding:
    """No other module, and no entry point, fails for want of a part of the wheel."""
    return _judge(subject, environment, ("module", "entry-point"))


def _judge(subject: Subject, environment: Environment, kinds: tuple[str, ...]) -> Finding:
    """Return the finding on some kinds of attempt, with no GPU and with each architecture's."""
    problems, unchecked = [], 0
    if environment not in _trials:
        _trials[environment] = _try_on_oldest_system(subject, environment)
    by_capability, system, warning = _trials[environment]
    for capability, attempts in by_capability.items():
        own = [attempt for attempt in attempts if attempt.kind in kinds]
        found = _problems(own, subject, environment, is_pretended=bool(capability))
        gpu = f"with a GPU of compute capability {capability / 10}, " if capability else ""
        problems += [gpu + text for text in found]
        unchecked = unchecked or len({attempt.unit for attempt in own if attempt.error})
        if problems:
            break

    package = by_capability[0][0]
    if problems := list(dict.fromkeys(problems)):
        subject.toolchain.runtime.log.write("\n".join(problems))
        more = len(problems) - _PROBLEMS_SHOWN
        shown = [
            *problems[:_PROBLEMS_SHOWN],
            *([f"and {more} more, in the log"] if more > 0 else []),
        ]
        return failed("\n".join(shown), _advice(problems[0], subject))
    if package.error:
        return Finding("skipped", "the package doesn't import")
    detail = f"not usable here, as for want of a GPU or an optional package: {unchecked}"
    details = filter(None, [system, unchecked and detail])
    return Finding(
        detail="; ".join(map(str, details)), warning=warning, cxx11_abi=package.cxx11_abi
    )


def _try_on_oldest_system(subject: Subject, environment: Environment) -> _Trial:
    """Use the wheel on the oldest system that its tag claims, if the toolchain has that system."""
    toolchain, gcc = subject.toolchain, subject.toolchain.gcc
    oldest = toolchain.oldest_glibc
    if not oldest or oldest_glibc(subject.wheel.name.platform) != oldest:
        return _Trial(_attempts_by_capability(subject, environment, []), "")

    # An old image and the emulator are that system already.
    loader = []
    if gcc and toolchain.is_portable and not toolchain.emulator:
        driver = user_variables(subject, environment)["LD_LIBRARY_PATH"]
        loader = oldest_system_command(toolchain.runtime, gcc.sysroot, [driver] if driver else [])
    system = f"on glibc 2.{oldest}"
    attempts = _attempts_by_capability(subject, environment, loader)
    if not (loader and _too_new_file(attempts, subject, environment)):
        return _Trial(attempts, system)

    # An installer chooses other files of that requirement on an old system than it did here.
    here = _attempts_by_capability(subject, environment, [])
    _install_for_glibc(subject, environment, oldest)
    attempts = _attempts_by_capability(subject, environment, loader)
    if file := _too_new_file(attempts, subject, environment):
        problem = (
            f"the wheel's tag says that it runs {system}, but it can't be imported there, since "
            f"{file} needs a newer system. Allow a release of that file's package which runs there."
        )
        warning = if_accepted(subject.options.config, "newer-system", problem)
        return _Trial(here, f"not tried {system}", warning)
    both = {gpu: here.get(gpu, []) + attempts.get(gpu, []) for gpu in here | attempts}
    return _Trial(both, f"{system}, with the requirements that installers choose there")


def _too_new_file(
    attempts: dict[int, list[_Attempt]], subject: Subject, environment: Environment
) -> str | None:
    """Return a file of a requirement's, or of this machine's, that the old system can't load."""
    own = {(environment.site / b.installed_name).resolve() for b in subject.wheel.binaries}
    outputs = (attempt.output for tried in attempts.values() for attempt in tried)
    for file in _TOO_NEW.findall("\n".join(outputs)):
        if Path(file).resolve() not in own:
            return str(file).removeprefix(f"{environment.site}/")
    return None


def _install_for_glibc(subject: Subject, environment: Environment, minor: int) -> None:
    """Replace the wheel's requirements by those for an old glibc, if the index has them."""
    # uv replaces an installed package whose tags don't fit this platform.
    platform = f"--python-platform={subject.target.cell.platform}-manylinux_2_{minor}"
    try:
        environment.install_requirements_of(subject.wheel.path, [platform])
    except process.CommandFailed as failure:
        if "No solution found" not in failure.output:
            raise
    environment.watch()


def _attempts_by_capability(
    subject: Subject, environment: Environment, loader: list[str]
) -> dict[int, list[_Attempt]]:
    """Return `_Trial.attempts`. `loader` has the words that go before the interpreter."""
    found = {0: _use(subject, environment, loader, capability=0)}
    if any(attempt.asked for attempt in found[0]):
        for number in dict.fromkeys(arch.number for arch in subject.target.archs):
            found[number] = _use(subject, environment, loader, capability=number)
    return found


def _use(
    subject: Subject, environment: Environment, loader: list[str], capability: int
) -> list[_Attempt]:
    """Try every part of the wheel, in a process for each of its packages."""
    wheel, binaries = subject.wheel, directly_loaded(subject.wheel.binaries)
    [info] = wheel.contents.glob("*.dist-info")
    points = (
        point for point in Distribution.at(info).entry_points if point.pattern.match(point.value)
    )
    targets = {f"{point.module}:{point.attr or ''}" for point in points}
    parts = {
        "extensions": [binary.module for binary in binaries if binary.module],
        "libraries": [str(environment.site / b.installed_name) for b in binaries if not b.module],
    }
    if "modules" not in subject.target.wheel.skip_checks:
        parts |= {"entry_points": sorted(targets), "modules": python_modules(wheel)}
    first, *others = packages_to_import(wheel) or [""]
    run = partial(_run, subject, environment, loader, capability)
    attempts = run(first, parts)
    for package in others:
        attempts += run(package, {})

    # A library may be the alternative to one that the package has loaded, and clash with that.
    clashing = [a for a in attempts if a.error and a.kind == "library"]
    if clashing and first:
        libraries = [attempt.name for attempt in clashing]
        attempts = [attempt for attempt in attempts if attempt not in clashing]
        attempts += run("", {"libraries": libraries})
    return attempts


def _run(
    subject: Subject,
    environment: Environment,
    loader: list[str],
    capability: int,
    package: str,
    parts: dict[str, list[str]],
) -> list[_Attempt]:
    """Run the script once. It imports `package`, and then tries the `parts`."""
    framework, folder, wheel = subject.framework, subject.scratch, subject.wheel

    def copied(script: Path | None) -> str | None:
        # A container sees only the cache.
        return str(shutil.copy(script, folder)) if script else None

    installed = (environment.site / installed_path(name) for name in member_names(wheel.path))
    # A package may import torch although its matrix has no such axis.
    gpu_scripts = filter(None, (known.startup_script for known in FRAMEWORKS.values()))
    request = {
        **parts,
        "package": package,
        "files": [os.path.realpath(file) for file in installed],
        "own_packages": top_level_names(wheel),
        "framework": framework.name if framework else None,
        "probe": copied(framework.probe if framework else None),
        "gpu_script": copied(next(gpu_scripts, None)),
        "capability": capability,
    }
    request_file, answer = folder / "imports.json", folder / "imported.jsonl"
    write_json(request_file, request)
    answer.write_bytes(b"")

    # A module may write into the current folder or the home folder.
    home = Path(tempfile.mkdtemp(dir=folder))
    env = user_variables(subject, environment) | {"HOME": str(home)}
    script = copied(Path(__file__).with_name("scripts") / "import_modules.py")
    argv = [*loader, str(environment.python), str(script), str(request_file), str(answer)]
    argv.append(str(_SECONDS * (_EMULATION_FACTOR if subject.toolchain.emulator else 1)))
    finished = subject.toolchain.runtime.run(argv, "", env=env, cwd=home, check=False)
    if process.reports_full_disk(finished.output):
        raise process.failure_of("importing it", finished)

    attempts = [
        msgspec.convert(json.loads(line), _Attempt) for line in answer.read_bytes().splitlines()
    ]
    if finished.status or not attempts:
        ending = f"\nThe interpreter ended with status {finished.status}."
        attempts.append(_Attempt("package", _Error("SIGNAL"), finished.output + ending))
    return attempts


def _problems(
    attempts: list[_Attempt], subject: Subject, environment: Environment, *, is_pretended: bool
) -> Iterator[str]:
    """Yield what would fail for the wheel's users too."""
    site = os.path.realpath(environment.site)
    for attempt in attempts:
        kind, name = attempt.kind, attempt.name.removeprefix(f"{environment.site}/")
        if attempt.error and _is_fault(attempt, subject, environment, is_pretended=is_pretended):
            what = "importing it" if kind == "package" else f"the {kind} {name.rstrip(':')}"
            yield f"{what} fails:\n{_cause(attempt)}".replace(f"{environment.site}/", "")
        elif attempt.error:
            last_line = _cause(attempt).rpartition("\n")[2]
            subject.toolchain.runtime.log.write(f"no fault of the {kind} {name}: {last_line}")

        # Each binary is tried alone too, so its harm is the `import` check's.
        harms = [] if kind in ("module", "entry-point") else attempt.harms
        for harm, _, file in (text.partition(" ") for text in harms):
            yield f"loading {os.path.relpath(file, site)} {_HARMS[harm]}"
        if kind != "library":
            yield from _loaded_twice(attempt.mapped, subject, site)


def _is_fault(
    attempt: _Attempt, subject: Subject, environment: Environment, *, is_pretended: bool
) -> bool:
    """Return whether a failure is the wheel's, and not for want of a GPU or an optional package."""
    assert attempt.error
    error, own = attempt.error, top_level_names(subject.wheel)
    kind, name = attempt.kind, attempt.name.removeprefix(f"{environment.site}/")
    wanted = (error.module or "").partition(".")[0]

    if kind != "package":
        if names_optional_cuda_library(attempt.output, subject):
            return False
        for binary in subject.wheel.binaries:
            was_tried = name in (binary.module, binary.installed_name)
            is_the_cause = was_tried or error.file.endswith(f"/{binary.installed_name}")
            if is_the_cause and is_optional_and_unresolved(binary, subject, environment):
                return False

    # A pretended GPU can't run anything, so under one only a missing part of the wheel is a fault.
    if not is_pretended:
        has_crashed = error.type.startswith("SIG") and error.type != "SIGALRM"
        if kind in ("package", "library") or has_crashed:
            return True
        if kind == "extension":
            return error.type != "ModuleNotFoundError" or wanted in own
    elif unloaded := re.search(r"(/.+): cannot open shared object file", attempt.output):
        # ctypes names the file only in its message.
        error = _Error("FileNotFoundError", error.module, error.file or unloaded[1])
    if kind == "entry-point":
        return error.type == "AttributeError" or wanted in (*own, re.split("[.:]", name)[0])

    file = os.path.relpath(error.file or "/", environment.site)
    is_about_own_file = file.partition("/")[0] in own and error.type in _ERRORS_OF_A_FILE
    return wanted in own or is_about_own_file


def _cause(attempt: _Attempt) -> str:
    """Return the lines of a failed attempt's output that say why it failed."""
    output = _OUR_FRAMES.sub("", redact(attempt.output))
    if abort := _ABORT.search(output):
        return excerpt(abort[0])
    if attempt.error and attempt.error.type.startswith("SIG") and attempt.kind != "package":
        output += f"\nThe interpreter was ended by {attempt.error.type}."
    return excerpt(output)


def _loaded_twice(mapped: list[str], subject: Subject, site: str) -> Iterator[str]:
    """Yield a problem for each library of which a process has loaded several copies."""
    copies = defaultdict(list)
    for binary in subject.wheel.binaries:
        if f"{site}/{binary.installed_name}" in mapped and not binary.module:
            copies[binary.soname, binary.path.parent].append(binary.name)
    for names in copies.values():
        if len(names) > 1:
            yield (
                f"{' and '.join(names)} are copies of one library, and both get loaded, each with "
                "its own state. A wheel holds no links: ship one file, without VERSION and "
                "SOVERSION, or load it by its soname."
            )


def _advice(problem: str, subject: Subject) -> str:
    if known := advice_for(problem):
        return "\n".join(known)
    missing = re.search(r"No module named '(\w+)", problem)
    if not missing or missing[1] in top_level_names(subject.wheel):
        return ""
    # A module's name is often not its package's, and a stranger may own that name on PyPI.
    return (
        f"Neither the wheel nor its requirements have {missing[1]}. If another package has it, "
        "add that to the dependencies, or give the wheel "
        'replace-dependencies = { PACKAGE = "PACKAGE" }.'
    )
