"""What wheelkiln needs to know about a framework."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import msgspec

from wheelkiln.config.compat import CompatTable
from wheelkiln.config.schema import Config, Table
from wheelkiln.launcher.api import Arch
from wheelkiln.model.cell import Cell

if TYPE_CHECKING:
    from wheelkiln.toolchain.venv import Environment

DEFAULT_CXX_STANDARD = 17

RunPython = Callable[[str], str]
"""Runs code in the Python that has the framework, and returns what that printed."""


class FrameworkRelease(Table):
    """An entry of a framework's compat.toml. None means that nothing is ruled out."""

    cuda: list[str] | None = None
    python: list[str] | None = None
    # Replaces `cuda` on aarch64.
    aarch64_cuda: list[str] | None = None


class FoundPackage(msgspec.Struct):
    """A package that some environment holds, as it was seen without importing it."""

    version: str | None
    """From its `.dist-info` folder, if it has one."""
    site: str
    version_text: str
    """The start of the framework's `version_file`."""


class InstalledFramework(NamedTuple):
    """A copy of a framework that an environment holds already."""

    name: str
    version: str | None
    site: str
    cuda: str | None = None
    commit: str | None = None


class Framework:
    """A framework: an axis of the matrix, a package to install, and libraries to link against.

    Planning imports every subclass, so a subclass imports heavy modules only inside its methods.
    """

    name: ClassVar[str]
    """The matrix key and the flag, and the name of the package and of its module."""
    display_name: ClassVar[str]
    short_name: ClassVar[str]
    """The name in job ids and in local versions."""
    example_version: ClassVar[str]
    version_pattern: ClassVar[str] = r"(\d+\.\d+(?:\.\d+(?:(?:rc|\.post)\d+)?)?)"

    provided_libraries: ClassVar[tuple[str, ...]] = ()
    """Patterns for the framework's own libraries, which no wheel may bundle."""
    loaded_libraries: ClassVar[tuple[str, ...]] = ()
    """Patterns for other libraries that it loads, which its own extensions must not bundle."""
    library_folders: ClassVar[tuple[str, ...]] = ()
    """Where its libraries are, below site-packages."""
    loads_cuda_runtime: ClassVar[bool] = False
    """Whether importing it loads CUDA's libraries. An extension must then use that same CUDA."""
    build_helpers: ClassVar[tuple[str, ...]] = ()
    """Packages to install before building against it."""
    used_when_installed: ClassVar[bool] = False
    """Whether `ext` builds against an installed copy although the project doesn't name it."""
    version_file: ClassVar[str] = ""
    """A file in its package that `read_installed` needs."""
    probe: ClassVar[Path | None] = None
    """A script for the import check. It may define `cxx11_abi()` and `load_library(path)`."""
    startup_script: ClassVar[Path | None] = None
    """A script that every Python process of a build runs first. It defines `pretend_a_gpu`."""
    cuda_script: ClassVar[Path | None] = None
    """Part of a merged wheel's selector. It defines `framework_cuda(folder, packages)`."""
    other_packages: ClassVar[tuple[str, ...]] = ()
    """Other names under which a project may require it."""
    other_headers: ClassVar[tuple[str, ...]] = ()
    """Folders of its headers, as sources include them, besides the one of its name."""
    kernel_suffixes: ClassVar[tuple[str, ...]] = ()
    """Endings that its extensions give to CUDA sources, besides CUDA's own."""
    stable_symbols: ClassVar[str] = ""
    """A pattern for the symbols that its later versions keep, if it has a stable ABI."""
    unstable_symbols: ClassVar[str] = ""
    """A pattern for all its other symbols."""

    @cached_property
    def compat(self) -> CompatTable[FrameworkRelease]:
        """Which of its versions exist for which Python and CUDA."""
        return CompatTable(self.name, FrameworkRelease)

    def cxx_standard(self, minor: str, config: Config) -> int:
        """Return the oldest C++ standard that this version's headers compile under."""
        return DEFAULT_CXX_STANDARD

    def default_cudas(self, config: Config) -> dict[str, str]:
        """Return the CUDA that each minor version's package on PyPI is built for.

        `init` chooses the version and the CUDA of a new matrix from these.
        """
        entries = self.compat.entries(config).items()
        return {minor: release.cuda[-1] for minor, release in entries if release.cuda}

    def pypi_cuda(self, cell: Cell, config: Config) -> str | None:
        """Return the CUDA that `pip install` gets with the cell's version, or "cpu".

        None means that this is not known, or that the package itself is tied to no CUDA.
        """
        return None

    def newest_gcc(self, minor: str, cuda: str) -> int | None:
        """Return the newest gcc that its builder accepts, if that is older than the CUDA's own."""
        return None

    def has_two_cxx_abis(self, minor: str) -> bool:
        """Return whether this version is around both with and without the C++11 ABI."""
        return False

    def cuda_in_label(self, label: str) -> str | None:
        """Return the CUDA that a local version or the last part of an index's URL stands for."""
        return None

    def install(self, environment: "Environment", cell: Cell, config: Config) -> None:
        """Install the cell's version."""
        assert cell.framework
        version = cell.framework.version
        pattern = f"{version}.*" if version == cell.framework.minor else version
        environment.install([f"{self.name}=={pattern}"], f"installing {self.display_name}")

    def install_settings(self, config: Config) -> object:
        """Return the settings that `install` reads. A change to them outdates what was built."""
        return None

    def read_installed(self, found: FoundPackage) -> InstalledFramework:
        """Describe a copy that is installed already."""
        return InstalledFramework(self.name, found.version, found.site)

    def build_variables(
        self, run_python: RunPython, cuda: str | None, archs: Sequence[Arch]
    ) -> dict[str, str]:
        """Return variables for a build against this framework. The user's `env` overrides them."""
        return {}

    def launcher_variables(self, *, has_cuda: bool) -> dict[str, str]:
        """Return the variables that make its extension builder call the launcher.

        Every build gets them, since a package may use the builder without naming the axis.
        """
        return {}

    def audit_stable_abi(self, binary: Path, minor: str) -> str | None:
        """Return why a binary doesn't work with this version and all later ones, or None."""
        return None

    def release_index(self, cuda: str, config: Config, *, nightly: bool = False) -> str | None:
        """Return the index that lists its builds for one CUDA, for `invoke upgrade` to ask.

        None means that `invoke upgrade` leaves this framework alone.
        """
        return None

    def package_index(self, cuda: str) -> str | None:
        """Return the index that end users need for its build for this CUDA, if PyPI won't do."""
        return None
