"""Finds a cell's Python: an installed one that has its headers, or else conda-forge's."""

import json
import sys
from contextlib import suppress
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime

from .conda import conda_prefix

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
    minor = requested.removesuffix("t")
    tag = "cp" + minor.replace(".", "")
    abi = f"{tag}t" if requested.endswith("t") else tag
    preferred = f"/opt/python/{tag}-{abi}/bin/python" if runtime.is_container else sys.executable
    for candidate in (preferred, f"python{requested}"):
        if found := _describe(runtime, candidate, requested):
            return found
    build = f"*_{abi}" if int(minor.split(".")[1]) >= 13 else "*_cpython"
    prefix = conda_prefix(runtime, f"python-{requested}", [f"python {minor}.* {build}"])
    if found := _describe(runtime, str(prefix / "bin/python"), requested):
        return found
    raise WheelkilnError(
        f"conda-forge's Python {requested} doesn't run here; it needs glibc 2.17 or later. "
        f"Put a python{requested} with its headers on PATH."
    )


def _describe(runtime: Runtime, candidate: str, requested: str) -> Python | None:
    answer = runtime.ask([candidate, "-I", "-c", _DESCRIBE]) or ""
    with suppress(ValueError):
        name, version, has_headers, *details = json.loads(answer.rpartition("\n")[2])
        if (name, version, has_headers) == ("cpython", requested, True):
            return Python(*details)
    return None
