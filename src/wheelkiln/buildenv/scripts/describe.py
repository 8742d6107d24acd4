"""Write what this Python has installed, as JSON, to `ANSWER_FILE`. It doesn't import torch."""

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
    return sorted(glob.glob(os.path.join(glob.escape(folder), pattern)))


def start_of(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read(4096)
    return ""


def python_scripts(sites: list[str]) -> dict[str, str]:
    scripts = {}
    for site in reversed(sites):
        for path in matching(os.path.normpath(site + "/../../../bin"), "*"):
            # The second form is what installers write for a long path, or one with spaces.
            if re.match(r"#![^\n]*python|#!/bin/sh\n'''exec' ", start_of(path)):
                scripts[os.path.basename(path)] = path
    return scripts


def torch(sites: list[str]) -> dict[str, str | None] | None:
    spec = find_spec("torch")
    if not (spec and spec.origin):
        return None
    folder = os.path.dirname(spec.origin)
    facts = dict(
        re.findall(r"""^(\w+)[^=\n]*= *['"]([^'"]*)""", start_of(folder + "/version.py"), re.M)
    )
    records = [path for site in sites for path in matching(site, "torch-*.dist-info")]
    recorded = os.path.basename(records[0])[6:-10] if records else None
    return {
        "version": recorded or facts.get("__version__", "0"),
        "commit": facts.get("git_version"),
        "cuda": ".".join(facts.get("cuda", "").split(".")[:2]) or None,
        "site": os.path.dirname(folder),
    }


def bundled_pip() -> str | None:
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR") or "/usr/share/python-wheels"]
    folders.append(sysconfig.get_path("stdlib") + "/ensurepip/_bundled")
    return next((wheel for folder in folders for wheel in matching(folder, "pip-*.whl")), None)


def local_installs(site: str) -> list[str]:
    """What was installed from a folder, and from which."""
    files = matching(site, "*.dist-info/direct_url.json") + matching(site, "*.egg-link")
    return [
        f"{file} {text}" for file in files for text in [start_of(file)] if "archive_" not in text
    ]


if __name__ == "__main__":
    del sys.path[0]
    sites = [path for path in sys.path if path.endswith("-packages") and os.path.isdir(path)]
    has_pip = find_spec("pip") is not None
    description = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "include": sysconfig.get_path("include"),
        "version": sys.version.split()[0],
        "abi": sysconfig.get_config_var("SOABI"),
        "sites": sites,
        "scripts": python_scripts(sites),
        "has_pip": has_pip,
        "bundled_pip": None if has_pip else bundled_pip(),
        "torch": torch(sites),
        "nvidia_packages": [path for site in sites for path in matching(site, "nvidia/*/")],
        "local_installs": [install for site in sites for install in local_installs(site)],
    }
    with open(sys.argv[1], "w", encoding="utf-8") as answer:
        json.dump(description, answer)
