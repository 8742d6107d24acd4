"""Adds CUDA's libraries to a build's CUDA_HOME, and names the packages that bring them to users."""

import re
from collections.abc import Iterable
from pathlib import Path

from wheelkiln.toolchain.conda import conda_prefix

from .home import CudaHome
from .libraries import LIBRARIES, Library, libraries_missed_in, libraries_named_in
from .spec import PACKAGE_FOLDERS
from .toolkit import install_from_pypi


def add_used(home: CudaHome, listed: Iterable[str], source: Path) -> None:
    """Add the libraries that the table lists, and those of the toolkit that a source names."""
    for library in [*(LIBRARIES[name] for name in listed), *libraries_named_in(source)]:
        _add(home, library)


def add_missed(home: CudaHome, errors: str) -> bool:
    """Add the toolkit's libraries that a failed build missed. Return whether there were any.

    A search of the source doesn't see what a requirement's headers include. Nor can it tell
    whether the build takes the branch that links a static library, which is very large.
    """
    added = []
    for library in libraries_missed_in(errors):
        if library.in_toolkit:
            added.append(_add(home, library))
            if library.static_name in errors:
                added.append(_add_static(home, library))
    return any(added)


def advice_on_missed(home: CudaHome, errors: str) -> list[str]:
    """Return what to do about each library outside the toolkit that a failed build missed."""
    lines = []
    for library in libraries_missed_in(errors):
        if library.in_toolkit:
            continue
        name = library.name
        if home.has(library.marker):
            lines.append(
                f"{name} is in CUDA_HOME, but only as a shared library. If the build looks for "
                "a static one, set its option to link the shared one."
            )
        else:
            lines.append(f'{name} is no part of the toolkit. Add cuda-libraries = ["{name}"].')
    return lines


def _add(home: CudaHome, library: Library) -> bool:
    """Link a library unless it is there. Return whether CUDA_HOME gained it."""
    if home.has(library.marker):
        return False
    runtime, cuda = home.runtime, home.toolkit.release
    requirement = library.package(cuda)
    if library.in_toolkit:
        # A release that lacks the library lacks the extra too, and then nothing is installed.
        requirement = f"cuda-toolkit[{library.name}]=={cuda}.*"

    folder = runtime.cache.made_once(
        runtime.cache.toolchains / f"cuda-{cuda}-{library.name}-{home.platform}",
        lambda into: install_from_pypi(runtime, [requirement], into, library.name, home.platform),
    )
    home.assemble(sorted(folder.glob(PACKAGE_FOLDERS)))
    return home.has(library.marker)


def _add_static(home: CudaHome, library: Library) -> bool:
    """Link a static library, which only conda-forge has. Return whether it is new."""
    marker, cuda = f"lib/lib{library.static_name}.a", home.toolkit.release
    if home.has(marker):
        return False
    start = "" if library.package_stem.startswith("cuda-") else "lib"
    package = f"{start}{library.package_stem}-static"
    specs = [f"cuda-version {cuda}.*", package]
    prefix = conda_prefix(home.runtime, f"cuda-{cuda}-{package}", specs, platform=home.platform)
    home.assemble(sorted(prefix.glob("targets/*")))
    return home.has(marker)


def requirement_for(home: CudaHome, library: Library, soname: str) -> str:
    """Return a requirement on the release that was linked, or a later one of that major version."""
    package = library.package(home.toolkit.release)
    version = _linked_version(home, soname, package)
    if not version:
        return package
    major, *rest = version.split(".")
    return f"{package}>={'.'.join([major, *rest[:1]])},<{int(major) + 1}"


def _linked_version(home: CudaHome, soname: str, package: str) -> str | None:
    """Return a library's version: its package's, or else the one in its file's name."""
    link = home.library_folder / soname
    file = Path(home.runtime.ask(["readlink", "-f", link]) or link)
    for folder in file.parents:
        if folder.name == "nvidia":
            for info in folder.parent.glob(f"{package.replace('-', '_')}-*.dist-info"):
                return info.stem.partition("-")[2]
    numbered = re.search(r"\.so\.(\d+(?:\.\d+)+)$", file.name)
    return numbered[1] if numbered else None
