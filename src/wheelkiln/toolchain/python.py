"""A cell's Python: one that is at hand and has its headers, or else conda-forge's."""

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
    "'t' * ('t' in sys.abiflags), os.path.exists(i + '/Python.h'), "
    "os.path.realpath(sys.executable), i, sys.version.split()[0]]))"
)


class Python(NamedTuple):
    executable: str
    include: str
    version: str


def find_python(runtime: Runtime, wanted: str) -> Python:
    minor = wanted.removesuffix("t")
    tag = "cp" + minor.replace(".", "")
    abi = tag + "t" * wanted.endswith("t")
    nearest = f"/opt/python/{tag}-{abi}/bin/python" if runtime.is_container else sys.executable
    for candidate in (nearest, f"python{wanted}"):
        if found := _describe(runtime, candidate, wanted):
            return found
    build = f"*_{abi}" if int(minor.split(".")[1]) >= 13 else "*_cpython"
    prefix = conda_prefix(runtime, f"python-{wanted}", [f"python {minor}.* {build}"])
    if found := _describe(runtime, str(prefix / "bin/python"), wanted):
        return found
    raise WheelkilnError(
        f"conda-forge's Python {wanted} doesn't run here; it needs glibc 2.17 or later. "
        f"Put a python{wanted} with its headers on PATH."
    )


def _describe(runtime: Runtime, candidate: str, wanted: str) -> Python | None:
    answer = runtime.ask([candidate, "-I", "-c", _DESCRIBE]) or ""
    with suppress(ValueError):
        name, version, has_headers, *details = json.loads(answer.rpartition("\n")[2])
        if (name, version, has_headers) == ("cpython", wanted, True):
            return Python(*details)
    return None
