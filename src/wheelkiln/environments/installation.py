"""Describes an installed Python, and layers virtual environments over it.

A layer sees the packages of its base, and takes every install, so the base stays as it is.
"""

import json
import os
import shlex
import shutil
from pathlib import Path

import msgspec

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.frameworks.base import FoundPackage
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.venv import Environment

# Each of these would make pip or uv install somewhere other than the layer.
REDIRECTING_VARIABLES = (
    *("PIP_TARGET", "PIP_PREFIX", "PIP_USER", "PIP_PYTHON", "PYTHONHOME"),
    *("UV_SYSTEM_PYTHON", "UV_PYTHON", "UV_PROJECT_ENVIRONMENT"),
)


class Installation(msgspec.Struct):
    """A Python and its packages, as `scripts/describe.py` reports them from inside the runtime."""

    executable: str
    prefix: str
    include: str
    version: str
    cflags: str
    abi: str | None
    sites: list[str]
    scripts: dict[str, str]
    has_pip: bool
    bundled_pip: str | None
    """The wheel that Python comes with, if pip itself is missing. It can be imported as it is."""
    frameworks: dict[str, FoundPackage]
    """Those that are installed, by name."""
    cuda_packages: list[str]
    local_installs: list[str]

    @property
    def python(self) -> Python:
        """The interpreter."""
        return Python(self.executable, self.include, self.version, self.cflags)

    def search_path(self, first: Path, path: str) -> str:
        """Return a PATH of `first`, the installation's programs (such as ninja), and `path`."""
        own = f"{self.prefix}/bin"
        missing = [] if own in path.split(os.pathsep) else [own]
        return os.pathsep.join([str(first), *missing, path])


def describe(runtime: Runtime, python: str | Path) -> Installation:
    """Return what this Python has installed."""
    script, answer = runtime.work / "tmp/describe.py", runtime.work / "tmp/described.json"
    shutil.copyfile(Path(__file__).with_name("scripts") / script.name, script)
    version_files = {name: framework.version_file for name, framework in FRAMEWORKS.items()}
    runtime.run(
        [python, script, answer, json.dumps(version_files), cuda.PACKAGE_FOLDERS],
        f"running {python}",
    )
    return msgspec.convert(json.loads(answer.read_bytes()), Installation)


def add_layer(runtime: Runtime, base: Installation, path: Path) -> Environment:
    """Create a virtual environment at `path` that also has the base's packages and commands."""
    layer = Environment(runtime, base.python, path)
    lines = [f"import site; site.addsitedir({site!a})" for site in base.sites]
    lines += filter(None, [base.bundled_pip])
    # Last in order, so that the layer's own editable installs come first.
    (layer.site / "zz_wheelkiln_base.pth").write_text("\n".join(lines) + "\n", encoding="utf-8")
    # The base's `pip` and `torchrun` name the base's Python, which doesn't see the layer.
    commands = {name: [script] for name, script in base.scripts.items()}
    write_commands(path / "bin", str(layer.python), commands | pip_commands(base))
    return layer


def pip_commands(base: Installation) -> dict[str, list[str]]:
    """Return Python's arguments for each of pip's command names, for `write_commands`."""
    minor = ".".join(base.version.split(".")[:2])
    return {name: ["-m", "pip"] for name in ("pip", "pip3", f"pip{minor}")}


def write_commands(folder: Path, python: str, arguments_by_name: dict[str, list[str]]) -> None:
    """Write a command for each name that runs `python` with its arguments. Existing ones stay."""
    folder.mkdir(exist_ok=True)
    for name, arguments in arguments_by_name.items():
        if not os.path.lexists(folder / name):
            argv = [python, *arguments]
            # Both sh and Python can run it, since scripts also say `python $(which torchrun)`.
            lines = ["#!/bin/sh", '""":"', f'exec {shlex.join(argv)} "$@"', '"""']
            lines.append(f"import os, sys; os.execv({python!a}, {argv!a} + sys.argv[1:])\n")
            (folder / name).write_bytes(os.fsencode("\n".join(lines)))
            (folder / name).chmod(0o755)
