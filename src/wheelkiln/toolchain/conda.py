"""Installs programs from conda-forge into the cache. As a script, it runs the installer."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wheelkiln.runtime.base import Runtime
from wheelkiln.system import process

_SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
_LICENCES = "package-licences"


class Licence(NamedTuple):
    """The licence of an installed package."""

    package: str
    name: str
    folder: Path
    """Holds its text."""


def conda_subdir(runtime: Runtime, platform: str | None = None) -> str:
    """Return conda's name for a platform, such as "linux-64". The default is the runtime's."""
    if runtime.is_container or sys.platform == "linux":
        return _SUBDIRS[platform or runtime.platform]
    return "osx-64" if runtime.platform == "x86_64" else "osx-arm64"


def conda_prefix(
    runtime: Runtime,
    name: str,
    specs: Sequence[str],
    adjust: Callable[[Path], None] | None = None,
    platform: str | None = None,
) -> Path:
    """Install packages into a cached folder, once, and return the folder.

    `adjust` may edit the folder after the install. `platform` is the one that the packages run on.
    """
    subdir = conda_subdir(runtime, platform)

    def install(prefix: Path) -> None:
        # In a process of its own, since the solver can't be interrupted in a thread.
        packages = runtime.cache.packages / "conda"
        argv = [sys.executable, "-P", "-m", __name__, subdir, str(packages), str(prefix), *specs]
        env = {**os.environ, **runtime.indexes.env()}
        what = f"fetching {name} from conda-forge (WHEELKILN_CONDA_CHANNEL names a mirror)"
        process.run(argv, runtime.log, what, env=env)
        _keep_licences(prefix)
        if adjust:
            adjust(prefix)

    return runtime.cache.made_once(runtime.cache.toolchains / f"{name}-{subdir}", install)


def licence_of(prefix: Path, library: str) -> Licence | None:
    """Return the licence of the package that has a library, if the package has its text."""
    for record in _records(prefix):
        folder = prefix / _LICENCES / record["name"]
        if library in map(os.path.basename, record["files"]) and folder.exists():
            return Licence(record["name"], record.get("license") or "unnamed", folder)
    return None


def _records(prefix: Path) -> Iterator[dict[str, Any]]:
    """Yield conda's record of each installed package."""
    for file in prefix.glob("conda-meta/*.json"):
        yield json.loads(file.read_bytes())


def _keep_licences(prefix: Path) -> None:
    """Copy each package's licences into the prefix, which may outlast the downloaded packages."""
    for record in _records(prefix):
        folder = prefix / _LICENCES / record["name"]
        if (licences := Path(record["extracted_package_dir"], "info/licenses")).is_dir():
            shutil.copytree(licences, folder)
        # gcc's libraries have theirs among their files.
        for name in record["files"]:
            if name.startswith("share/licenses/"):
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copy(prefix / name, folder)


async def _install(subdir: str, packages: str, prefix: str, specs: Sequence[str]) -> None:
    import rattler

    virtual = {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}
    if subdir.startswith("osx"):
        virtual = {"__unix": "0", "__osx": "12"}
    build = rattler.BuildString("0")
    records = await rattler.solve(
        [os.environ.get("WHEELKILN_CONDA_CHANNEL") or "conda-forge"],
        specs,
        gateway=rattler.Gateway(Path(packages, "repodata")),
        platforms=[subdir, "noarch"],  # type: ignore[list-item]
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), build
            )
            for name, version in virtual.items()
        ],
    )
    await rattler.install(records, prefix, cache_dir=Path(packages, "pkgs"), show_progress=False)
    print(*(record.file_name for record in records), sep="\n", flush=True)


if __name__ == "__main__":
    import asyncio

    try:
        asyncio.run(_install(sys.argv[1], sys.argv[2], sys.argv[3], sys.argv[4:]))
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    # rattler's threads can outlive the interpreter, and then crash its shutdown.
    os._exit(0)
