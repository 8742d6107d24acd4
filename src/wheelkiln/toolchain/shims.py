"""Writes the scripts that start the launcher in place of a cell's compilers."""

import hashlib
import os
import shlex
import shutil
from pathlib import Path

from wheelkiln import launcher
from wheelkiln.launcher.api import Settings
from wheelkiln.system.cache_dir import Cache

_NAMES = {"cc": ("cc", "gcc"), "c++": ("c++", "g++")}
_ENTRY = "import sys\nfrom launcher.main import main\nsys.exit(main(sys.argv[1:]))\n"


def install_launcher(cache: Cache, settings: Settings, python: str) -> dict[str, str]:
    """Write the scripts into `settings.shims`, and return the variables that select them."""
    Path(settings.job).mkdir(parents=True, exist_ok=True)
    settings_file = str(Path(settings.job, "settings.json"))
    settings.save(settings_file)
    launcher_argv = launcher_command(cache, python, settings_file)
    for tool in settings.compilers:
        command = shlex.join([*launcher_argv, tool])
        for name in _NAMES.get(tool, (tool,)):
            write_script(Path(settings.shims, name), f'exec {command} "$@"')
    # Bare names, found through PATH: build tools split these variables at spaces.
    return {"CC": "gcc", "CXX": "g++", "CCACHE_DISABLE": "1"}


def launcher_command(cache: Cache, python: str, settings_file: str) -> list[str]:
    """Return the command that starts the launcher. A tool's name and its arguments follow it."""
    return [python, "-I", "-S", str(_copy_launcher(cache)), settings_file]


def write_script(path: Path, body: str) -> None:
    """Write a shell script, in place of any link that has its name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(os.fsencode(f"#!/bin/sh\n{body}\n"))
    path.chmod(0o755)


def _copy_launcher(cache: Cache) -> Path:
    """Copy the launcher into the cache, where containers can see it, and return the folder."""
    package = Path(launcher.__file__).parent
    files = sorted([*package.rglob("*.py"), *package.rglob("*.json")])
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()

    def copy(folder: Path) -> None:
        for file in files:
            target = folder / "launcher" / file.relative_to(package)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        (folder / "__main__.py").write_text(_ENTRY, encoding="utf-8")

    return cache.made_once(cache.toolchains / f"launcher-{digest[:16]}", copy)
