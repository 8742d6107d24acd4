"""Makes a wheel's binaries find each other, and the libraries that its requirements install."""

import os
from collections.abc import Mapping
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelkiln.accelerators.cuda.libraries import library_of_file
from wheelkiln.accelerators.cuda.requirements import requirement_for
from wheelkiln.frameworks import framework_of
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.binaries import Binary, find_binaries, is_relocatable, provided_libraries

from .cell_build import CellBuild

_GLIBC = "libc.so.6"
# Every system has these, so a requirement's copy of one is never the one that was linked.
_SYSTEM_LIBRARIES = (
    *("ld-linux", "libc.", "libm.", "libdl.", "librt.", "libpthread.", "libutil."),
    *("libstdc++.", "libgcc_s.", "libz."),
)


class Linker:
    """Edits the search paths of the binaries in one unpacked wheel."""

    def __init__(self, cell_build: CellBuild, contents: Path, tools: Mapping[str, str]) -> None:
        self._cell_build = cell_build
        self._contents = contents
        self._tools = tools
        """The variables under which patchelf is found."""
        self._framework = framework_of(cell_build.target.cell)

    def link_siblings(self) -> None:
        """Make each binary find the wheel's own libraries in the wheel.

        A binary that reaches one through the build folder would make auditwheel add a second copy.
        """
        binaries = find_binaries(self._contents)
        for binary in binaries:
            entries = []
            for needed in binary.needed:
                if sibling := _sibling(binary, needed, binaries):
                    entries.append(_entry(binary, PurePosixPath(sibling.installed_name).parent))
                    if sibling.path.name != needed:
                        self._patchelf(binary, "--replace-needed", needed, sibling.path.name)
            new = [entry for entry in entries if entry not in binary.search_path]
            # auditwheel still needs the absolute entries, to find other libraries.
            kept = sorted(binary.search_path, key=lambda entry: not is_relocatable(entry))
            self._set_search_path(binary, [*new, *kept])

    def name_the_c_library(self) -> None:
        """Link glibc into each library from which auditwheel could not tell it from musl."""
        for binary in find_binaries(self._contents):
            is_known = _GLIBC in binary.needed or "-linux-gnu" in binary.path.name
            if binary.is_library and not is_known:
                self._patchelf(binary, "--add-needed", _GLIBC)

    def libraries_left_out(self) -> list[str]:
        """Return patterns for the libraries that auditwheel must not copy in."""
        binaries = find_binaries(self._contents)
        outside = {name for binary in binaries for name in _outside_libraries(binary, binaries)}
        required = sorted(name for name in outside if name in self._installed_by_requirements)
        return [*provided_libraries(self._framework), *required]

    def link_requirements(self) -> None:
        """Replace build paths by those of the requirements' libraries, and require CUDA's."""
        binaries, requirements = find_binaries(self._contents), set()
        for binary in binaries:
            entries = [entry for entry in binary.search_path if is_relocatable(entry)]
            for name in _outside_libraries(binary, binaries):
                if folder := self._folder_of(name):
                    entries.append(_entry(binary, folder))
                if requirement := self._cuda_requirement(name):
                    requirements.add(requirement)
            self._set_search_path(binary, entries)
        if requirements:
            wheelfile.edit_requirements(self._contents, {}, sorted(requirements))

    def _folder_of(self, name: str) -> PurePosixPath | None:
        """Return the folder below site-packages where users will have a library, if they will."""
        library, cuda = library_of_file(name), self._cell_build.target.cell.cuda
        if library and cuda:
            return PurePosixPath(library.folder(cuda))
        return self._installed_by_requirements.get(name)

    def _cuda_requirement(self, name: str) -> str | None:
        """Return the requirement that brings one of CUDA's libraries, unless the framework does."""
        library, home = library_of_file(name), self._cell_build.compilers.cuda_home
        if not (library and home):
            return None
        # Without a pin, the user's framework may be built for another CUDA.
        framework = self._framework if self._cell_build.target.wheel.pin else None
        if framework and framework.loads_cuda_runtime and library.comes_with_frameworks:
            return None
        return requirement_for(self._cell_build.runtime, home, library, name)

    @cached_property
    def _installed_by_requirements(self) -> dict[str, PurePosixPath]:
        """The folder of each library that the wheel's requirements, or theirs, install."""
        site = str(self._cell_build.environment.site)
        installed = {canonicalize_name(d.name): d for d in distributions(path=[site])}
        pending = _always_required(wheelfile.requirements_of(self._contents))
        if self._framework:
            pending.append(self._framework.name)
        folders: dict[str, PurePosixPath] = {}
        while pending:
            if distribution := installed.pop(canonicalize_name(pending.pop()), None):
                pending += _always_required(list(map(Requirement, distribution.requires or [])))
                for line in (distribution.read_text("RECORD") or "").splitlines():
                    if ".so" in line and not line.startswith(".."):
                        file = PurePosixPath(line.partition(",")[0])
                        folders.setdefault(file.name, file.parent)
        return folders

    def _set_search_path(self, binary: Binary, entries: list[str]) -> None:
        entries = list(dict.fromkeys(entries))
        if entries != binary.search_path:
            # Setting overwrites the old text; removing alone would leave it in the string table.
            kind = [] if binary.uses_runpath else ["--force-rpath"]
            self._patchelf(binary, *kind, "--set-rpath", ":".join(entries) or "$ORIGIN")

    def _patchelf(self, binary: Binary, *arguments: str) -> None:
        argv = ["patchelf", *arguments, str(binary.path)]
        self._cell_build.runtime.run(argv, "patchelf", env=self._tools)


def _always_required(requirements: list[Requirement]) -> list[str]:
    return [needed.name for needed in requirements if "extra" not in str(needed.marker)]


def _outside_libraries(binary: Binary, binaries: list[Binary]) -> list[str]:
    """Return the libraries that a binary needs from neither the wheel nor the system."""
    return [
        name
        for name in binary.needed
        if not name.startswith(_SYSTEM_LIBRARIES) and not _sibling(binary, name, binaries)
    ]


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
