"""Write what this Python has installed, as JSON: `ANSWER_FILE FRAMEWORKS CUDA_FOLDERS`.

`FRAMEWORKS` is a JSON object of package names and their version files, and `CUDA_FOLDERS` is a
pattern below site-packages.
"""

from __future__ import annotations

import glob
import json
import os
import re
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec


def matching(folder: str, pattern: str) -> list[str]:
    """Return the paths in a folder that match a glob pattern, sorted."""
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


def start_of(path: str) -> str:
    """Return the start of a text file, or nothing if it can't be read."""
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read(4096)
    return ""


def python_scripts(sites: list[str]) -> dict[str, str]:
    """Return the path of each installed command that is a Python script, by name."""
    scripts = {}
    for site in reversed(sites):
        for path in matching(os.path.normpath(site + "/../../../bin"), "*"):
            # The second form is what installers write for a long path, or one with spaces.
            if re.match(r"#![^\n]*python|#!/bin/sh\n'''exec' ", start_of(path)):
                scripts[os.path.basename(path)] = path
    return scripts


def find_package(name: str, version_file: str, sites: list[str]) -> dict[str, str | None] | None:
    """Describe an installed package without importing it."""
    spec = find_spec(name)
    if not (spec and spec.origin):
        return None
    folder = os.path.dirname(spec.origin)
    records = [path for site in sites for path in matching(site, f"{name}-*.dist-info")]
    stem = os.path.splitext(os.path.basename(records[0]))[0] if records else ""
    return {
        "version": stem.partition("-")[2] or None,
        "site": os.path.dirname(folder),
        "version_text": start_of(os.path.join(folder, version_file)),
    }


def bundled_pip() -> str | None:
    """Return the path of the pip wheel that comes with this Python, if there is one."""
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"]
    folders.append(sysconfig.get_path("stdlib") + "/ensurepip/_bundled")
    return next((wheel for folder in folders for wheel in matching(folder, "pip-*.whl")), None)


def local_installs(site: str) -> list[str]:
    """Return a line for each package that was installed from a folder, naming that folder."""
    files = matching(site, "*.dist-info/direct_url.json") + matching(site, "*.egg-link")
    return [
        f"{file} {text}" for file in files for text in [start_of(file)] if "archive_" not in text
    ]


if __name__ == "__main__":
    del sys.path[0]
    sites = [path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]
    has_pip = find_spec("pip") is not None
    version_files = json.loads(sys.argv[2])
    found = {name: find_package(name, file, sites) for name, file in version_files.items()}
    description = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "include": sysconfig.get_path("include"),
        "cflags": sysconfig.get_config_var("CFLAGS") or "",
        "version": sys.version.split()[0],
        "abi": sysconfig.get_config_var("SOABI"),
        "sites": sites,
        "scripts": python_scripts(sites),
        "has_pip": has_pip,
        "bundled_pip": None if has_pip else bundled_pip(),
        "frameworks": {name: package for name, package in found.items() if package},
        "cuda_packages": [path for site in sites for path in matching(site, sys.argv[3])],
        "local_installs": [install for site in sites for install in local_installs(site)],
    }
    with open(sys.argv[1], "w", encoding="utf-8") as answer:
        json.dump(description, answer)
