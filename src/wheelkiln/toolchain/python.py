"""Finds a cell's Python: an installed one that has its headers, or else conda-forge's."""

import json
import re
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from pprint import pformat
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

from .conda import conda_prefix

# Raise it when a fetched Python is prepared differently.
_REVISION = 3
_DESCRIBE = (
    "import json, os, sys, sysconfig; i = sysconfig.get_path('include'); "
    "print(json.dumps([sys.implementation.name, '%d.%d' % sys.version_info[:2] + "
    "('t' if 't' in sys.abiflags else ''), os.path.exists(i + '/Python.h'), "
    "os.path.realpath(sys.executable), i, sys.version.split()[0], "
    "sysconfig.get_config_var('CFLAGS') or '']))"
)


class Python(NamedTuple):
    """An interpreter, with the folder of its headers and its full version."""

    executable: str
    include: str
    version: str
    cflags: str = ""
    """The flags that it gives to every extension."""


def find_python(runtime: Runtime, requested: str) -> Python:
    """Return a CPython of a version such as "3.12" or "3.13t", and fetch it if need be."""
    tag = "cp" + requested.removesuffix("t").replace(".", "")
    own = f"/opt/python/{tag}-{_abi(requested)}/bin/python"
    for candidate in (own if runtime.is_container else sys.executable, f"python{requested}"):
        if found := _describe(runtime, candidate, requested):
            return found
    return fetch_python(runtime, requested)


def fetch_python(runtime: Runtime, requested: str) -> Python:
    """Return conda-forge's Python, which runs on the oldest glibc that a wheel claims."""
    name = f"python-{requested}-r{_REVISION}"
    prefix = conda_prefix(runtime, name, [conda_spec(requested)], remove_own_flags)
    return describe_fetched(runtime, prefix, requested)


def conda_spec(requested: str) -> str:
    """Return how conda names a CPython such as "3.12" or "3.13t"."""
    minor = requested.removesuffix("t")
    build = _abi(requested) if int(minor.split(".")[1]) >= 13 else "cpython"
    return f"python {minor}.* *_{build}"


def remove_own_flags(prefix: Path) -> None:
    """Take conda's own folders out of the flags that its Python gives to every extension.

    They would show a build the libraries that Python uses, and they break at a space in the path.
    """
    flag = re.compile(rf"(?:-[BIL]|-isystem|-Wl,-rpath(?:-link)?,) ?{re.escape(str(prefix))}\S*")
    for file in {file.resolve() for file in prefix.glob("lib/python3*/_sysconfigdata*.py")}:
        values = runpy.run_path(str(file))["build_time_vars"]
        for name, value in values.items():
            values[name] = flag.sub("", value) if isinstance(value, str) else value
        file.unlink()
        file.write_text(f"build_time_vars = {pformat(values)}\n", encoding="utf-8")

    # Python 3.8's own header needs this one, which the sysroot lacks: https://bugs.python.org/issue44751
    for header in prefix.glob("include/python3*/Python.h"):
        if b"<crypt.h>" in header.read_bytes():
            header.with_name("crypt.h").symlink_to("../crypt.h")


def describe_fetched(runtime: Runtime, prefix: Path, requested: str) -> Python:
    """Return the Python in a conda prefix."""
    if found := _describe(runtime, str(prefix / "bin/python"), requested):
        return found
    raise WheelkilnError(
        f"conda-forge's Python {requested} doesn't run here; it needs glibc 2.17 or later. Put a "
        f'python{requested} with its headers on PATH, and give the wheel compiler = "installed".'
    )


def _abi(requested: str) -> str:
    return "cp" + requested.replace(".", "")


def _describe(runtime: Runtime, candidate: str, requested: str) -> Python | None:
    answer = runtime.ask([candidate, "-I", "-c", _DESCRIBE]) or ""
    with suppress(ValueError):
        name, version, has_headers, *details = json.loads(answer.rpartition("\n")[2])
        if (name, version, has_headers) == ("cpython", requested, True):
            return Python(*details)
    return None
