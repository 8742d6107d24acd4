"""Finds auditwheel and patchelf for a cell."""

import os
import sys
import sysconfig
from importlib.metadata import PackageNotFoundError, version

from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment

from .cell_build import CellBuild

_AUDITWHEEL_PYTHON = "3.12"


def repair_tools(cell_build: CellBuild) -> tuple[str, dict[str, str]]:
    """Return the Python that has auditwheel, and the variables to run it with.

    auditwheel copies libraries from the system that it runs on, so a container needs its own.
    """
    runtime = cell_build.runtime
    if not runtime.is_container:
        scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
        return sys.executable, {
            "PATH": os.pathsep.join([*scripts, runtime.env["PATH"]]),
            "PYTHONNOUSERSITE": "",
        }
    too_old = cell_build.target.cell.python in ("3.8", "3.9")
    python = find_python(runtime, _AUDITWHEEL_PYTHON) if too_old else cell_build.python
    tools = Environment(runtime, python, cell_build.work / "tools")
    tools.install(
        [_as_installed_here("auditwheel"), _as_installed_here("patchelf")], "installing auditwheel"
    )
    return str(tools.python), tools.activation()


def _as_installed_here(name: str) -> str:
    """Return a requirement on the version of a package that wheelkiln itself uses."""
    try:
        return f"{name}=={version(name)}"
    except PackageNotFoundError:
        return name
