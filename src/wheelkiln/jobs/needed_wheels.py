"""Brings the wheels that another wheel of the table needs to where that one is installed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from wheelkiln.errors import WheelkilnError
from wheelkiln.sources import file_copies
from wheelkiln.sources.build_system import package_of
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels.filenames import read_metadata
from wheelkiln.wheels.manifest import ListedFile
from wheelkiln.wheels.wheelhouse import Wheelhouse


def copy_wheels(wheelhouse: Wheelhouse, wheels: Sequence[ListedFile], work: Path) -> list[Path]:
    """Copy wheels into a work folder, where a container sees them and no run replaces them."""
    copies = []
    for wheel in wheels:
        copy = work / "wheels" / Path(wheel.file).name
        if (wheelhouse.folder / copy.name).is_file():
            file_copies.copy_files(wheelhouse.folder, [copy.name], copy.parent)
        if not copy.is_file() or file_digest(copy) != wheel.sha256:
            raise WheelkilnError(f"{wheel.file} was replaced before it was installed. Run again.")
        copies.append(copy)
    return copies


def asked_for(needed: Sequence[Path], wheel: Path, more: Iterable[str]) -> list[Path]:
    """Return those of the needed wheels that a wheel or `more` requires, directly or not.

    The others served only its build, and its users won't have them.
    """
    names = {*_required_by(wheel), *map(package_of, more)}
    chosen: list[Path] = []
    for other in reversed(needed):
        if canonicalize_name(other.name.partition("-")[0]) in names:
            names.update(_required_by(other))
            chosen.insert(0, other)
    return chosen


def _required_by(wheel: Path) -> list[str | None]:
    return list(map(package_of, parse_email(read_metadata(wheel))[0].get("requires_dist", [])))
