"""The distinct wheels that go into a merged wheel."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from packaging.version import Version

from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import Cell
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels import wheelfile
from wheelkiln.wheels.binaries import Binary, find_binaries
from wheelkiln.wheels.filenames import read_requirements
from wheelkiln.wheels.manifest import RunsOn
from wheelkiln.wheels.portability import serves_later_frameworks

from .named_paths import named_paths


@dataclass
class Variant:
    """One cell's wheel, unpacked and with no cell in its version. Later cells may share it."""

    cell: Cell
    and_later: bool
    """Whether it serves the framework's later versions too."""
    filename: str
    folder: Path
    runs_on: RunsOn = field(default_factory=RunsOn)
    cxx11_abi: bool | None = None
    """Its C++ ABI, if its framework's version comes in both."""

    @property
    def name(self) -> str:
        return self.cell.local_version

    @cached_property
    def binaries(self) -> dict[str, Binary]:
        """Its ELF files, by their paths in the wheel."""
        return {binary.name: binary for binary in find_binaries(self.folder)}

    @cached_property
    def digests(self) -> dict[str, str]:
        """The digest of each file, by its path in the wheel, without most of the metadata."""
        files = (path.relative_to(self.folder) for path in self.folder.rglob("*") if path.is_file())
        return {
            file.as_posix(): file_digest(self.folder / file)
            for file in sorted(files)
            if not file.parts[0].endswith(".dist-info") or file.name == "entry_points.txt"
        }

    @cached_property
    def named_paths(self) -> dict[str, set[PurePosixPath]]:
        """The paths that each of its Python modules builds from its own."""
        modules = [path for path in self.digests if path.endswith(".py") and ".data/" not in path]
        return named_paths(self.folder, modules)


def unpack_variant(
    wheel: Path,
    cell: Cell,
    folder: Path,
    runs_on: RunsOn | None = None,
    cxx11_abi: bool | None = None,
) -> Variant:
    """Unpack a cell's wheel into a folder, with every importable file at the root."""
    wheelfile.unpack(wheel, folder)
    filename = wheelfile.remove_cell(folder, wheel.name)
    for scheme in ("purelib", "platlib"):
        wheelfile.move_to_root(folder, scheme)
    axis = cell.framework
    and_later = axis is not None and serves_later_frameworks(read_requirements(wheel), axis)
    framework = framework_of(cell)
    has_two_abis = axis and framework and framework.has_two_cxx_abis(axis.minor)
    abi = cxx11_abi if has_two_abis and not and_later else None
    return Variant(cell, and_later, filename, folder, runs_on or RunsOn(), abi)


def oldest_first(cell: Cell) -> tuple[Version, Version]:
    """Return a key that sorts cells by their framework's version, and then by their CUDA."""
    return Version(cell.framework.version if cell.framework else "0"), Version(cell.cuda or "0")
