"""The checks that only read a wheel's files."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.system import process
from wheelkiln.wheels.binaries import Binary, is_provided, is_relocatable
from wheelkiln.wheels.contents import member_names

from .abi import framework_use
from .base import NO_BINARIES, Finding, Subject, failed
from .packages import has_code, stray_packages, top_level_names

_LOADED_BY_PYTHON = ("ld-linux", "libc.", "libm.", "libdl.", "libpthread.")
_CXX_RUNTIME = ("libstdc++.", "libgcc_s.")
# Where GPU makers install their libraries. Wheels name these folders on purpose.
_VENDOR_FOLDER = re.compile(r"/usr/local/cuda[\d.-]*/|/opt/rocm[\d.-]*/")
# Code names such files in its messages without opening them. `modules` finds a missing module.
_IGNORED_SUFFIXES = (".md", ".rst", ".py", ".pyc", ".pyx")


def check_code(subject: Subject) -> Finding:
    """The wheel holds a module, a binary or a script."""
    if subject.wheel.binaries or has_code(subject.wheel.path):
        return Finding()
    return failed("the wheel holds no code. Tell the build backend where the package is.")


def check_names(subject: Subject) -> Finding:
    """The wheel installs no package that would hide its users' own, such as `tests`."""
    if stray := stray_packages(subject.wheel):
        return failed(
            f"the wheel installs the top-level package {', '.join(stray)}, which hides a "
            "user's own folder of that name.",
            f'Leave it out, as with find_packages(include=["{subject.wheel.name.project}*"]).',
        )
    return Finding()


def check_named_files(subject: Subject) -> Finding:
    """No module names a file that lies in its package's source, and was left out of the wheel."""
    if not subject.source:
        return Finding("skipped", "there is no source to compare with")
    wheel = subject.wheel
    compiled = [*subject.toolchain.read_compiles().files_read, *subject.files_read]
    # What the build compiled need not be compiled again at run time.
    shipped = {os.path.basename(name) for name in (*member_names(wheel.path), *compiled)}

    for top in top_level_names(wheel):
        left_out = {}
        for marker in subject.source.package.glob(f"**/{top}/__init__.py"):
            for file in marker.parent.rglob("*.*"):
                if (
                    file.name not in shipped
                    and file.is_file()
                    and file.suffix not in _IGNORED_SUFFIXES
                ):
                    left_out[file.name] = file.relative_to(subject.source.package)

        for module in sorted(wheel.contents.glob(f"{top}/**/*.py")) if left_out else []:
            for name in left_out.keys() & map(os.path.basename, _strings_in(module)):
                return failed(
                    f"{module.relative_to(wheel.contents)} names {left_out[name]}, "
                    "which the wheel lacks.",
                    "Add it to the package's data files.",
                )
    return Finding()


def _strings_in(module: Path) -> Iterator[str]:
    """Yield a module's string literals. One that is for a newer Python than ours has none."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def check_libraries(subject: Subject) -> Finding:
    """The wheel bundles no library that the framework or CUDA provides."""
    if not subject.wheel.binaries:
        return NO_BINARIES
    bundled = []
    for binary in subject.wheel.binaries:
        names = (binary.path.name, binary.soname)
        is_provided_twice = any(is_provided(name, subject.framework) for name in names)
        if is_provided_twice and not (binary.module or _is_harmless_copy(binary)):
            bundled.append(binary.name)

    if not bundled:
        return Finding()
    return failed(
        f"the wheel bundles {', '.join(bundled)}. The framework and NVIDIA's packages "
        "provide these, and a second copy would clash with theirs. Leave them out."
    )


def _is_harmless_copy(binary: Binary) -> bool:
    """Return whether a binary is a renamed copy of a library that shares no state with a framework.

    nvcc itself links a private copy of CUDA's runtime into every binary, unless it is told not to.
    """
    plain = re.sub(r"[.-][0-9a-f]{8}(?=\.so)", "", binary.path.name)
    library = library_of_file(plain) if plain != binary.path.name else None
    return library is not None and (library.name == "cudart" or not library.comes_with_frameworks)


def check_search_paths(subject: Subject) -> Finding:
    """No binary would take a library from a folder of the machine that built it."""
    problems = []
    for binary in subject.wheel.binaries:
        entries = [
            e for e in binary.search_path if not (is_relocatable(e) or _VENDOR_FOLDER.match(e))
        ]
        if not entries:
            continue
        # The loader doesn't search for a library that the process has already.
        searched = [name for name in binary.needed if not _is_loaded_first(name, binary, subject)]
        if searched:
            problems.append(
                f"{binary.name} has the build path {entries[0]!r} in its RPATH, and would take "
                f"{searched[0]} from there."
            )
    if problems:
        return failed("\n".join(problems))
    return Finding() if subject.wheel.binaries else NO_BINARIES


def _is_loaded_first(library: str, binary: Binary, subject: Subject) -> bool:
    """Return whether Python, or the framework that a binary links, has loaded a library by then."""
    if binary.is_program:
        return False
    if library.startswith(_LOADED_BY_PYTHON):
        return True
    framework = subject.framework
    if not (framework and framework_use([binary], subject.target.cell)):
        return False
    return library.startswith(_CXX_RUNTIME) or is_provided(library, framework)


def check_tags(subject: Subject) -> Finding:
    """No module's file name lets fewer Pythons import it than the wheel's tag claims."""
    abi = subject.wheel.name.abi
    for binary in subject.wheel.binaries:
        only = re.search(r"\.cpython-(\d+t?)-", binary.path.name)
        if binary.module and only and abi != f"cp{only[1]}":
            return failed(
                f"the wheel's ABI tag is {abi}, but only cp{only[1]} imports {binary.name}. "
                "Build the module for the limited API (py_limited_api=True on the Extension), "
                "or remove the wheel's own tag."
            )
    return Finding() if subject.wheel.binaries else NO_BINARIES


def check_metadata(subject: Subject) -> Finding:
    """PyPI can show the wheel's metadata."""
    runtime = subject.toolchain.runtime
    argv = [sys.executable, "-m", "twine", "--no-color", "check", str(subject.wheel.path)]
    process.run(argv, runtime.log, "twine check", cwd=runtime.work)
    return Finding()
