"""Python imports this module at the start of each process of a build.

It records which modules were imported, since an edit to one may change the build. It also imports
the frameworks' start-up scripts, which are copied beside it.
"""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

FOLDER = os.path.dirname(__file__)


def record_imports() -> None:
    """Append the path of every imported module to the file that WHEELKILN_IMPORTS names."""
    with suppress(OSError), open(os.environ["WHEELKILN_IMPORTS"], "ab", buffering=0) as record:
        files = [getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values())]
        paths = [os.path.abspath(file) for file in files if isinstance(file, str)]
        record.write(os.fsencode("\0".join(paths) + "\0"))


class WheelhouseIsNoPackage:
    """An import hook that keeps setuptools from taking `wheelhouse/` for a package.

    https://setuptools.pypa.io/en/latest/userguide/package_discovery.html#flat-layout
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of `setuptools.discovery`, with a loader that reserves the name."""
        spec = PathFinder.find_spec(name, path) if name == "setuptools.discovery" else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                with suppress(AttributeError):
                    module.FlatLayoutPackageFinder.DEFAULT_EXCLUDE += ("wheelhouse", "wheelhouse.*")

            loader.exec_module = exec_module
        return spec


def import_startup_scripts() -> None:
    """Import the frameworks' start-up scripts that lie beside this file."""
    for file in sorted(os.listdir(FOLDER)):
        if file.startswith("wheelkiln_startup_"):
            import_module(os.path.splitext(file)[0])


def import_shadowed_module() -> None:
    """Import the environment's own `sitecustomize`, which this one hides."""
    ours = sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
    try:
        import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = ours


if "WHEELKILN_IMPORTS" in os.environ:
    # Only an editable install builds in the checkout.
    atexit.register(record_imports)
    sys.meta_path.insert(0, WheelhouseIsNoPackage)
import_startup_scripts()
import_shadowed_module()
