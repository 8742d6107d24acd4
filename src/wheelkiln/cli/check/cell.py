"""Works out which Python, framework and CUDA to check a wheel under."""

import re
import sys
from collections.abc import Mapping
from fnmatch import fnmatch

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelkiln.cli.build.environment import UserEnvironment
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import Framework
from wheelkiln.matrix.cells import make_cell
from wheelkiln.model.cell import CPU, Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.filenames import is_of_an_extra, read_requirements
from wheelkiln.wheels.portability import serves_python

_PYTHONS = [f"3.{minor}{threads}" for threads in ("", "t") for minor in range(8, 30)]


def choose_cell(
    wheel: UnpackedWheel, flags: Mapping[str, str], active: UserEnvironment, runtime: Runtime
) -> tuple[Cell, bool]:
    """Return the cell, and whether its framework is the active environment's.

    A flag wins over what the wheel says, and that wins over the active environment.
    """
    platform = wheel.name.platform
    fits = sys.platform == "linux" and re.search(rf"(?<!musl)linux\w*_{runtime.platform}", platform)
    if platform != "any" and not fits:
        raise WheelkilnError(
            f"it is for {platform}. Check it on a Linux that has glibc and the wheel's processor."
        )

    values = {
        "cuda": _cuda_in_label(wheel),
        **flags,
        "python": _python(wheel, flags, active.python),
    }
    requirement = None if flags.keys() & FRAMEWORKS else _framework_requirement(wheel)
    if not requirement:
        return make_cell(values), False

    version = _active_version(requirement, values["cuda"], active)
    values[requirement.name] = version or _newest(requirement, str(values["python"]), runtime)
    return make_cell(values), bool(version) and values["python"] == active.python


def _active_version(
    requirement: Requirement, cuda: str | None, active: UserEnvironment
) -> str | None:
    """Return the active environment's version of a framework, if it fits the wheel and its CUDA."""
    found = next((f for f in active.frameworks() if f.name == requirement.name), None)
    if not (found and found.version) or cuda not in (None, found.cuda or CPU):
        return None
    fits = requirement.specifier.contains(found.version, prereleases=True)
    return Version(found.version).public if fits else None


def _python(wheel: UnpackedWheel, flags: Mapping[str, str], active: str) -> str:
    """Return the Python that the flag names, or the active one, or the oldest that fits."""
    choices = [flags["python"]] if "python" in flags else [active, *_PYTHONS]
    if python := next((choice for choice in choices if serves_python(wheel.path, choice)), None):
        return python
    named = f"Python {choices[0]}" if "python" in flags else "any CPython from 3.8 on"
    raise WheelkilnError(f"its tags or its Requires-Python don't allow {named}.")


def _cuda_in_label(wheel: UnpackedWheel) -> str | None:
    """Return the CUDA that the wheel's version names, as `1.0+cu130torch2.14` does."""
    label = Version(wheel.name.version).local or ""
    if found := re.search(r"cu(?:da)?(1\d)\.?(\d)(?!\d)", label):
        return f"{found[1]}.{found[2]}"
    return CPU if re.search(r"(?:^|[.\d])cpu", label) else None


def _framework_requirement(wheel: UnpackedWheel) -> Requirement | None:
    """Return what the wheel asks of the framework that it links, names or always requires."""
    label = Version(wheel.name.version).local or ""
    requirements, candidates = read_requirements(wheel.path), []
    for name, framework in FRAMEWORKS.items():
        own = [r for r in requirements if canonicalize_name(r.name) == name]
        always = [r for r in own if not is_of_an_extra(r)]
        requirement = Requirement(name)
        # With several, their markers choose, and the installer applies those later.
        if len(always or own) == 1:
            requirement.specifier = (always or own)[0].specifier
        if named := re.search(rf"{framework.short_name}(\d+\.\d+)", label):
            requirement.specifier &= f"=={named[1]}.*"

        if named or _links(wheel, framework):
            return requirement
        if always:
            candidates.append(requirement)
    return next(iter(candidates), None)


def _links(wheel: UnpackedWheel, framework: Framework) -> bool:
    needed = {name for binary in wheel.binaries for name in binary.needed}
    return any(fnmatch(name, own) for name in needed for own in framework.provided_libraries)


def _newest(requirement: Requirement, python: str, runtime: Runtime) -> str:
    """Return the version that an installer chooses for a requirement."""
    environment = Environment(runtime, find_python(runtime, python), runtime.work / "probe")
    environment.install([str(requirement)], f"finding {requirement}", options=["--no-deps"])
    return Version(environment.version_of(requirement.name)).public
