"""Writes the requirement on NVIDIA's package that brings a library to a wheel's users."""

import re
from pathlib import Path

from wheelkiln.runtime.base import Runtime

from .home import CudaHome
from .libraries import Library


def requirement_for(runtime: Runtime, home: CudaHome, library: Library, soname: str) -> str:
    """Return a requirement on the release that was linked, or a later one of that major version."""
    package = library.package(home.toolkit.release)
    version = _linked_version(runtime, home.library_folder / soname, package)
    if not version:
        return package
    major, *rest = version.split(".")
    return f"{package}>={'.'.join([major, *rest[:1]])},<{int(major) + 1}"


def _linked_version(runtime: Runtime, link: Path, package: str) -> str | None:
    """Return a library's version: its package's, or else the one in its file's name."""
    file = Path(runtime.ask(["readlink", "-f", link]) or link)
    for folder in file.parents:
        if folder.name == "nvidia":
            for info in folder.parent.glob(f"{package.replace('-', '_')}-*.dist-info"):
                return info.stem.partition("-")[2]
    numbered = re.search(r"\.so\.(\d+(?:\.\d+)+)$", file.name)
    return numbered[1] if numbered else None
