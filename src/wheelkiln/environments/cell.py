"""Creates a cell's virtual environment, which at first holds only its framework."""

import os
import shutil
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelkiln.config.schema import Config
from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.system import process
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.venv import SHARED_FROM_BYTES, Environment


def environment_step(cell: Cell) -> str:
    """Return what the progress line says while `cell_environment` runs."""
    return f"installing {cell.framework.name}" if cell.framework else "creating the environment"


def cell_environment(
    runtime: Runtime,
    config: Config,
    cell: Cell,
    python: Python,
    path: Path,
    copy_from: Sequence[str] = (),
) -> Environment:
    """Return a new environment with the cell's framework, which later installs can't replace.

    `copy_from` names the folders of the user's own environment. A wheel is then built against the
    very build of the framework that it will run with, and nothing is downloaded.
    """
    environment, framework = Environment(runtime, python, path), framework_of(cell)
    if framework:
        if copy_from:
            _copy_with_requirements(framework.name, copy_from, environment.site, cell.python)
        else:
            framework.install(environment, cell, config)
        environment.pins = [f"{framework.name}==={environment.version_of(framework.name)}"]
        environment.framework_headers = str(environment.site / framework.name / "include")
    environment.keep_bytecode_of([framework.name] if framework else [])
    return environment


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


def _copy_with_requirements(name: str, sites: Sequence[str], site: Path, python: str) -> None:
    """Copy an installed package and all that it requires into `site`."""
    installed = installed_distributions(sites)
    seen: set[tuple[str, str]] = set()
    pending = [(name, "")]
    while pending:
        package, extra = key = pending.pop()
        if key in seen or package not in installed:
            continue
        seen.add(key)
        if not extra:
            _copy(installed[package], site)
        for needed in requirements_that_apply(installed[package].requires or [], python, extra):
            pending += [(canonicalize_name(needed.name), e) for e in ("", *needed.extras)]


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
