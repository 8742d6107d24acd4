"""Reads what a package's build needs: its requirements, tools and backend settings."""

import os
import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelkiln.config.decode import read_pyproject, value_at

_PYPROJECT = "the source's pyproject.toml"
_DEFAULT_REQUIRES = ["setuptools>=40.8.0", "wheel"]
_SETUPTOOLS = (None, "setuptools.build_meta", "setuptools.build_meta:__legacy__")
_SETUP_REQUIRES = re.compile(rb"setup[-_]requires|fetch_build_eggs", re.IGNORECASE)
_GENERATORS = re.compile(r"cffi|cython|mypy|nuitka|pythran|numba", re.IGNORECASE)
_NATIVE_FILE = re.compile(r"\.(?:c|cc|cpp|cxx|c\+\+|cu|s|f|f\d\d|pyx|rs|go|zig)$", re.IGNORECASE)
_BUILD_FOLDER = ".wheelkiln-build"


def build_requirements(folder: Path) -> list[str]:
    """Return `build-system.requires`, or what pip assumes for a package that states none."""
    requires = value_at(read_pyproject(folder, _PYPROJECT), "build-system.requires")
    return list(_DEFAULT_REQUIRES if requires is None else requires)


def backend_of(folder: Path) -> str | None:
    """Return `build-system.build-backend`, if the package names one."""
    backend = value_at(read_pyproject(folder, _PYPROJECT), "build-system.build-backend")
    return backend if isinstance(backend, str) else None


def may_compile(root: Path, package: Path) -> bool:
    """Return False for a package with no native code, and nothing that could generate any."""
    if (package / "setup.py").exists() or _GENERATORS.search(" ".join(build_requirements(package))):
        return True
    plug_ins = str(value_at(read_pyproject(package, _PYPROJECT), "tool.hatch.build"))
    files = (name for _, _, names in os.walk(root) for name in names)
    return bool(_GENERATORS.search(plug_ins)) or any(map(_NATIVE_FILE.search, files))


def may_require_more(folder: Path, site: Path) -> bool:
    """Return False if the backend, installed in `site`, can need nothing but `build_requirements`.

    To ask setuptools is to run setup.py, which takes seconds if that imports a framework.
    """
    # An old setuptools asks for the wheel package.
    if (
        backend_of(folder) not in _SETUPTOOLS
        or not (site / "setuptools/command/bdist_wheel.py").exists()
    ):
        return True
    scripts = [folder / "setup.cfg", *folder.rglob("*.py")]
    return any(file.is_file() and _SETUP_REQUIRES.search(file.read_bytes()) for file in scripts)


def default_config_settings(folder: Path) -> dict[str, str]:
    """Return the settings that give a backend a build folder with a fixed name.

    These backends otherwise take a random one, which would enter cache keys and binaries, and
    delete it with their logs when the build fails.
    """
    document = read_pyproject(folder, _PYPROJECT)
    backend = value_at(document, "build-system.build-backend")
    has_own = value_at(document, "tool.scikit-build.build-dir")
    if backend in ("scikit_build_core.build", "mesonpy") and not has_own:
        return {"build-dir": _BUILD_FOLDER}
    return {}


def uses_cmake(folder: Path, commands: str) -> bool:
    """Return whether a package's build, or one of these commands, may call CMake."""
    files = [folder / "setup.py", folder / "pyproject.toml"]
    texts = [commands.encode(), *(file.read_bytes() for file in files if file.is_file())]
    return (folder / "CMakeLists.txt").exists() or any(b"cmake" in text.lower() for text in texts)


def package_of(requirement: str) -> str | None:
    """Return the normalised name of the package that a requirement asks for."""
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return None
