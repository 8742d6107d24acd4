"""Makes a wheel's binaries find each other, and the libraries that its requirements install."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.environments.cell import installed_distributions
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.python import find_python
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.binaries import Binary, is_relocatable
from wheelkiln.wheels.filenames import is_of_an_extra

from .toolchain import Toolchain

_AUDITWHEEL_PYTHON = "3.12"
_GLIBC = "libc.so.6"
# Every system has these, so a requirement's copy of one is never the one that was linked.
_SYSTEM_LIBRARIES = (
    *("ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil."),
    *("libstdc++.", "libgcc_s.", "libz."),
)

LibraryFolders = Mapping[str, PurePosixPath]
"""The folder below site-packages where users will have each library, by its file name."""


class RepairTools(NamedTuple):
    """auditwheel and patchelf, in one runtime."""

    runtime: Runtime
    python: str
    """The Python that has auditwheel."""
    env: dict[str, str]

    def patchelf(self, binary: Path, *arguments: str) -> None:
        """Edit a binary."""
        self.runtime.run(["patchelf", *arguments, binary], "patchelf", env=self.env)


def find_repair_tools(toolchain: Toolchain) -> RepairTools:
    """Return wheelkiln's own tools or, for a container, a new installation of them.

    auditwheel copies libraries from the system that it runs on, so a container needs its own.
    """
    runtime, gcc, prefix = toolchain.runtime, toolchain.gcc, toolchain.system_libraries
    folders = [prefix and prefix / "lib", gcc and gcc.prefix and gcc.libraries]
    # These come before the system's own folders, which may have a library of the same name.
    search = {"AUDITWHEEL_LD_LIBRARY_PATH": os.pathsep.join(map(str, filter(None, folders)))}
    if not runtime.is_container:
        scripts = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
        env = {"PATH": os.pathsep.join([*scripts, runtime.env["PATH"]]), "PYTHONNOUSERSITE": ""}
        return RepairTools(runtime, sys.executable, env | search)

    is_too_old = toolchain.cell.python in ("3.8", "3.9")
    python = find_python(runtime, _AUDITWHEEL_PYTHON) if is_too_old else toolchain.python
    tools = Environment(runtime, python, runtime.work / "tools")
    tools.install(
        list(map(_as_installed_here, ["auditwheel", "patchelf"])), "installing auditwheel"
    )
    return RepairTools(runtime, str(tools.python), tools.activation() | search)


def _as_installed_here(name: str) -> str:
    """Return a requirement on the version of a package that wheelkiln itself uses."""
    try:
        return f"{name}=={version(name)}"
    except PackageNotFoundError:
        return name


def link_siblings(binaries: list[Binary], tools: RepairTools) -> None:
    """Make each binary find the wheel's own libraries in the wheel.

    A binary that reaches one through the build folder would make auditwheel add a second copy.
    """
    for binary in binaries:
        entries = []
        for needed in binary.needed:
            if sibling := _sibling(binary, needed, binaries):
                entries.append(_entry(binary, PurePosixPath(sibling.installed_name).parent))
                if sibling.path.name != needed:
                    tools.patchelf(binary.path, "--replace-needed", needed, sibling.path.name)

        new = [entry for entry in entries if entry not in binary.search_path]
        # auditwheel still needs the absolute entries, to find other libraries.
        kept = sorted(binary.search_path, key=lambda entry: not is_relocatable(entry))
        _set_search_path(binary, [*new, *kept], tools)


def name_the_c_library(binaries: list[Binary], tools: RepairTools) -> None:
    """Link glibc into each library from which auditwheel could not tell it from musl."""
    for binary in binaries:
        is_known = _GLIBC in binary.needed or "-linux-gnu" in binary.path.name
        if binary.is_library and not is_known:
            tools.patchelf(binary.path, "--add-needed", _GLIBC)


def link_requirements(
    binaries: list[Binary], installed: LibraryFolders, cuda: str | None, tools: RepairTools
) -> None:
    """Replace build paths by the folders in which the requirements install their libraries."""
    for binary in binaries:
        entries = list(filter(is_relocatable, binary.search_path))
        for name in outside_libraries([binary], binaries):
            if cuda and (library := library_of_file(name)):
                entries += [_entry(binary, PurePosixPath(path)) for path in library.folders(cuda)]
            elif name in installed:
                entries.append(_entry(binary, installed[name]))
        _set_search_path(binary, entries, tools)


def libraries_installed_by(requirements: list[Requirement], site: Path) -> LibraryFolders:
    """Return the libraries that these requirements, or theirs, have installed in `site`."""
    installed = installed_distributions([str(site)])
    pending = list(requirements)
    folders: dict[str, PurePosixPath] = {}
    while pending:
        requirement = pending.pop()
        if is_of_an_extra(requirement):
            continue
        if distribution := installed.pop(canonicalize_name(requirement.name), None):
            pending += map(Requirement, distribution.requires or [])
            for line in (distribution.read_text("RECORD") or "").splitlines():
                if ".so" in line and not line.startswith(".."):
                    file = PurePosixPath(line.partition(",")[0])
                    folders.setdefault(file.name, file.parent)
    return folders


def outside_libraries(binaries: list[Binary], in_wheel: list[Binary]) -> list[str]:
    """Return the libraries that binaries need from neither their wheel nor the system."""
    names = []
    for binary in binaries:
        for name in binary.needed:
            if not name.startswith(_SYSTEM_LIBRARIES) and not _sibling(binary, name, in_wheel):
                names.append(name)
    return list(dict.fromkeys(names))


def _set_search_path(binary: Binary, entries: list[str], tools: RepairTools) -> None:
    entries = list(dict.fromkeys(entries))
    if entries != binary.search_path:
        # Setting overwrites the old text; removing alone would leave it in the string table.
        kind = [] if binary.uses_runpath else ["--force-rpath"]
        tools.patchelf(binary.path, *kind, "--set-rpath", ":".join(entries) or "$ORIGIN")


def _sibling(binary: Binary, needed: str, binaries: list[Binary]) -> Binary | None:
    """Return the wheel's own library that a binary needs under this name or path, if any."""
    name = os.path.basename(needed)
    found = [other for other in binaries if other.path.name == name]
    found = found or [other for other in binaries if other.soname == name]

    def distance(other: Binary) -> tuple[bool, int]:
        entry = _entry(binary, PurePosixPath(other.installed_name).parent)
        return entry not in binary.search_path, entry.count("/")

    return min((other for other in found if other is not binary), key=distance, default=None)


def _entry(binary: Binary, folder: PurePosixPath) -> str:
    """Return the RPATH entry that leads from a binary to a folder below site-packages."""
    relative = os.path.relpath(f"/{folder}", f"/{PurePosixPath(binary.installed_name).parent}")
    return "$ORIGIN" if relative == "." else f"$ORIGIN/{relative}"
