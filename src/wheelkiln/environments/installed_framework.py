"""Copies the framework from the user's own environment into a cell's.

A wheel is then built against the very build that it will run with, and nothing is downloaded.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelkiln.model.cell import Cell
from wheelkiln.system import process
from wheelkiln.toolchain.venv import SHARED_FROM_BYTES, Environment


def installed_distributions(sites: Sequence[str]) -> dict[str, Distribution]:
    """Return the packages in these folders, by their normalized names. The first of each wins."""
    found = reversed([d for d in distributions(path=list(sites)) if d.metadata["Name"]])
    return {canonicalize_name(distribution.name): distribution for distribution in found}


def can_be_copied(name: str, sites: Sequence[str]) -> bool:
    """Return whether a package lies whole in its folder, unlike conda's and an editable one."""
    found = installed_distributions(sites).get(name)
    if found is None or (found.read_text("INSTALLER") or "").strip() == "conda":
        return False
    return any(file.parts[0] == name for file in found.files or [])


def requirements_that_apply(texts: Sequence[str], python: str, extra: str) -> Iterator[Requirement]:
    """Yield the requirements whose markers hold under a Python version and one extra, or ""."""
    version = python.rstrip("t")
    markers = {"python_version": version, "python_full_version": f"{version}.0", "extra": extra}
    for requirement in map(Requirement, texts):
        if not requirement.marker or requirement.marker.evaluate(markers):
            yield requirement


def copy_installed(environment: Environment, sites: Sequence[str], cell: Cell) -> str:
    """Copy the cell's framework and all that it requires, pin it, and return its exact version."""
    assert cell.framework
    name, installed = cell.framework.name, installed_distributions(sites)
    seen: set[tuple[str, str]] = set()
    pending = [(name, "")]
    while pending:
        package, extra = key = pending.pop()
        if key in seen or package not in installed:
            continue
        seen.add(key)
        if not extra:
            _copy(installed[package], environment.site)
        for needed in requirements_that_apply(
            installed[package].requires or [], cell.python, extra
        ):
            pending += [(canonicalize_name(needed.name), e) for e in ("", *needed.extras)]
    version = installed[name].version
    environment.pins = [f"{name}==={version}"]
    return version


def _copy(distribution: Distribution, site: Path) -> None:
    """Copy a package's small files, which a build may edit, and link its large ones."""
    process.check_cancelled()
    for file in distribution.files or []:
        original, copy = Path(str(file.locate())), site / file
        # Commands lie outside site-packages, and start the user's own Python.
        if file.parts[0] == ".." or not original.is_file() or os.path.lexists(copy):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.stat().st_size >= SHARED_FROM_BYTES:
            copy.symlink_to(original)
        else:
            shutil.copy2(original, copy)
