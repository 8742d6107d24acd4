"""Tells from a built wheel which other Pythons and framework versions can use it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.model.cell import Axis, Cell

from .filenames import read_metadata


def serves(wheel: Path, cell: Cell) -> bool:
    """Return whether a wheel with binaries may be installed under a cell's Python and framework."""
    tags = [tag for tag in parse_wheel_filename(wheel.name)[3] if tag.platform != "any"]
    if not any(fits_python(tag, cell.python) for tag in tags) or not wheel.is_file():
        return False
    metadata = parse_email(read_metadata(wheel))[0]
    with suppress(InvalidSpecifier):
        pythons = SpecifierSet(metadata.get("requires_python", ""))
        if not any(pythons.contains(f"{cell.python.rstrip('t')}.{patch}") for patch in (0, 99)):
            return False
    return not cell.framework or _admits(_parsed(metadata.get("requires_dist", [])), cell.framework)


def serves_later_frameworks(wheel: Path, axis: Axis) -> bool:
    """Return whether a wheel's requirements allow the framework's next version."""
    required = parse_email(read_metadata(wheel))[0].get("requires_dist", [])
    return _admits(_parsed(required), _next_release(axis))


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


def uses_stable_abi(contents: Path, requirements: Iterable[Requirement], axis: Axis) -> bool:
    """Return whether an unpacked wheel also works with later versions of its framework.

    Its binaries must call the framework, and only through the stable ABI. One that calls nothing
    may still depend on layouts from the headers. The package must not rule the next version out.
    """
    framework = FRAMEWORKS[axis.name]
    if not (framework.stable_symbols and _admits(requirements, _next_release(axis))):
        return False
    return calls_only_stable_abi(imported_symbols(filter(Path.is_file, contents.rglob("*"))), axis)


def calls_only_stable_abi(imported: set[str], axis: Axis) -> bool:
    """Return whether these symbols include the framework's, and only those that it keeps."""
    framework = FRAMEWORKS[axis.name]
    if not framework.stable_symbols:
        return False
    return any(re.search(framework.stable_symbols, name) for name in imported) and not any(
        re.search(framework.unstable_symbols, name) for name in imported
    )


def imported_symbols(files: Iterable[Path]) -> set[str]:
    """Return the symbols that the binaries among these files use, and that none of them defines."""
    from elftools.elf.elffile import ELFFile

    used: set[str] = set()
    defined: set[str] = set()
    for path in files:
        with path.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                continue
            for table in ELFFile(file).iter_sections("SHT_DYNSYM"):
                for symbol in table.iter_symbols():  # type: ignore[attr-defined]
                    (used if symbol["st_shndx"] == "SHN_UNDEF" else defined).add(symbol.name)
    return used - defined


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


def _parsed(texts: Iterable[str]) -> list[Requirement]:
    requirements = []
    for text in texts:
        with suppress(InvalidRequirement):
            requirements.append(Requirement(text))
    return requirements


def _next_release(axis: Axis) -> Axis:
    return axis._replace(version=_next_minor(axis.minor))


def _next_minor(version: str) -> str:
    return re.sub(r"(?<=\.)\d+", lambda minor: str(int(minor[0]) + 1), version)
