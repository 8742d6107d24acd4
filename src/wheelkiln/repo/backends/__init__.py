"""Reads a package's version as its build backend does, without running any of its code."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from wheelkiln.config.decode import value_at
from wheelkiln.errors import ConfigError

from ..git import checkout_root
from ..snapshot import Snapshot
from . import native, pure_python, setuptools
from .base import PackageFolder, StatedVersion, UnreadableVersion
from .setuptools import SetuptoolsProject

Reader = Callable[[PackageFolder], StatedVersion | None]

# By the start of `build-system.build-backend`. The first match counts.
_READERS: dict[str, Reader] = {
    "setuptools": setuptools.read_version,
    "scikit_build_core.setuptools": setuptools.read_version,
    "scikit_build_core": native.read_scikit_build,
    "mesonpy": native.read_meson,
    "maturin": native.read_maturin,
    "hatchling": pure_python.read_hatch,
    "flit_core": pure_python.read_flit,
    "pdm": pure_python.read_pdm,
    "poetry": pure_python.read_poetry,
    "poetry_dynamic_versioning": pure_python.read_poetry_dynamic,
}
# A project's own backend usually wraps a common one, which its tables give away.
_READERS_BY_TABLE: dict[str, Reader] = {
    "tool.hatch.version": pure_python.read_hatch,
    "tool.pdm.version": pure_python.read_pdm,
    "tool.poetry.version": pure_python.read_poetry,
    "tool.scikit-build": native.read_scikit_build,
    "tool.meson-python": native.read_meson,
    "tool.maturin": native.read_maturin,
    "tool.flit": pure_python.read_flit,
    "tool.setuptools": setuptools.read_version,
}


def backend_version(package: PackageFolder) -> StatedVersion | None:
    """Return the version that a build would give, or None if that is left to git's tags.

    Raises `UnreadableVersion` if reading can't tell.
    """
    backend = package.setting("build-system.build-backend") or ""
    static = value_at(package.document, "project.version")
    if static is not None:
        return package.stated(str(static), package.pyproject)
    for module, reader in _READERS.items():
        if f"{backend}.".startswith(f"{module}."):
            return reader(package)
    for table, reader in _READERS_BY_TABLE.items():
        if value_at(package.document, table) is not None:
            return reader(package)
    if not backend or any(package.files.is_file(package.folder / f) for f in setuptools.FILES):
        return setuptools.read_version(package)
    if package.requires_git_plugin():
        return None
    raise package.error(package.pyproject, f"it is unknown where the backend {backend} finds it")


def may_take_version_from_git(folder: Path) -> bool:
    """Return False only if a package states its version in a file, and has no plug-in for git."""
    package = PackageFolder(Snapshot(checkout_root(folder) or folder), folder)
    try:
        return backend_version(package) is None or package.requires_git_plugin()
    except ConfigError:
        return True


def declared_name(package: PackageFolder) -> str | None:
    """Return the name in pyproject.toml, setup.py or setup.cfg, or None if reading can't tell."""
    names = [value_at(package.document, key) for key in ("project.name", "tool.poetry.name")]
    if not any(names):
        project = SetuptoolsProject(package)
        with suppress(UnreadableVersion):
            names.append(project.script.keyword("name"))
        with suppress(UnreadableVersion):
            names.append(project.cfg.get("metadata", "name", fallback=None))
    return next((name for name in names if name and isinstance(name, str)), None)
