"""Tells from a built wheel which other Pythons and framework versions can use it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.model.cell import Axis, Cell

from .filenames import WheelName, read_metadata, read_requirements


def serves(wheel: Path, cell: Cell) -> bool:
    """Return whether a wheel with binaries may be installed under a cell's Python and framework."""
    if WheelName.of(wheel).platform == "any" or not wheel.is_file():
        return False
    fits_framework = not cell.framework or _admits(read_requirements(wheel), cell.framework)
    return fits_framework and serves_python(wheel, cell.python)


def serves_python(wheel: Path, python: str) -> bool:
    """Return whether a wheel's tags and its `Requires-Python` allow a Python, such as `3.13t`."""
    if not any(fits_python(tag, python) for tag in parse_tag(WheelName.of(wheel).tags)):
        return False
    with suppress(InvalidSpecifier):
        allowed = SpecifierSet(parse_email(read_metadata(wheel))[0].get("requires_python", ""))
        return any(allowed.contains(f"{python.rstrip('t')}.{patch}") for patch in (0, 99))
    return True


def serves_later_frameworks(requirements: Iterable[Requirement], axis: Axis) -> bool:
    """Return whether a wheel's requirements allow the framework's next version."""
    return _admits(requirements, _next_release(axis))


def serves_later_versions(wheel: Path, cell: Cell) -> bool:
    """Return whether a cell's wheel serves the next Python, or the framework's next version."""
    later = [cell._replace(python=_next_minor(cell.python))]
    if cell.framework:
        later.append(cell._replace(framework=_next_release(cell.framework)))
    return any(serves(wheel, other) for other in later)


def fits_python(tag: Tag, python: str) -> bool:
    """Return whether a Python, such as `3.12` or `3.13t`, takes a wheel with this tag."""
    minor = int(python.rstrip("t").partition(".")[2])
    oldest = re.fullmatch(r"(cp|py)3(\d*)", tag.interpreter)
    if not oldest or int(oldest[2] or 0) > minor:
        return False
    if tag.abi == "abi3":
        return not python.endswith("t")
    if tag.abi == "none":
        return oldest[1] == "py" or oldest[2] == str(minor)
    return tag.abi == "cp" + python.replace(".", "")


def calls_only_stable_abi(imported: set[str], axis: Axis) -> bool:
    """Return whether these symbols include the framework's, and only those that it keeps."""
    framework = FRAMEWORKS[axis.name]
    if not framework.stable_symbols:
        return False
    return any(re.search(framework.stable_symbols, name) for name in imported) and not any(
        re.search(framework.unstable_symbols, name) for name in imported
    )


def _admits(requirements: Iterable[Requirement], axis: Axis) -> bool:
    """Return whether the unconditional requirements allow this version of a framework."""
    # A cell that names no patch release gets the newest.
    versions = (
        [axis.version, f"{axis.version}.99"] if axis.version == axis.minor else [axis.version]
    )
    return all(
        any(requirement.specifier.contains(version, prereleases=True) for version in versions)
        for requirement in requirements
        if canonicalize_name(requirement.name) == axis.name and not requirement.marker
    )


def _next_release(axis: Axis) -> Axis:
    return axis._replace(version=_next_minor(axis.minor))


def _next_minor(version: str) -> str:
    return re.sub(r"(?<=\.)\d+", lambda minor: str(int(minor[0]) + 1), version)
