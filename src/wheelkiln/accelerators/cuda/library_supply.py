"""Adds CUDA's libraries to a build's CUDA_HOME, and fetches only those that it uses."""

from collections.abc import Iterable
from pathlib import Path

from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.conda import conda_prefix

from .home import CudaHome
from .libraries import LIBRARIES, Library, libraries_missed_in, libraries_named_in
from .spec import PACKAGE_FOLDERS
from .toolkit import install_from_pypi


class LibrarySupply:
    """Fetches the libraries that one CUDA_HOME lacks, and links them into it."""

    def __init__(self, runtime: Runtime, home: CudaHome) -> None:
        self._runtime = runtime
        self._home = home
        self._cuda = home.toolkit.release

    def add_used(self, listed: Iterable[str], source: Path) -> None:
        """Add the libraries that the table lists, and those of the toolkit that a source names."""
        for library in [*(LIBRARIES[name] for name in listed), *libraries_named_in(source)]:
            self._add(library)

    def add_missed(self, errors: str) -> bool:
        """Add the toolkit's libraries that a failed build missed. Return whether there were any.

        A search of the source doesn't see what a requirement's headers include. Nor can it tell
        whether the build takes the branch that links a static library, which is very large.
        """
        added = []
        for library in libraries_missed_in(errors):
            if library.in_toolkit:
                added.append(self._add(library))
                if library.static_name in errors:
                    added.append(self._add_static(library))
        return any(added)

    def advice(self, errors: str) -> list[str]:
        """Return what to do about each library outside the toolkit that a failed build missed."""
        lines = []
        for library in libraries_missed_in(errors):
            if library.in_toolkit:
                continue
            name = library.name
            if self._home.has(library.marker):
                lines.append(
                    f"{name} is in CUDA_HOME, but only as a shared library. If the build looks for "
                    "a static one, set its option to link the shared one."
                )
            else:
                lines.append(f'{name} is no part of the toolkit. Add cuda-libraries = ["{name}"].')
        return lines

    def _add(self, library: Library) -> bool:
        """Link a library unless it is there. Return whether CUDA_HOME gained it."""
        if self._home.has(library.marker):
            return False
        runtime, cuda = self._runtime, self._cuda
        requirement = library.package(cuda)
        if library.in_toolkit:
            # A release that lacks the library lacks the extra too, and then nothing is installed.
            requirement = f"cuda-toolkit[{library.name}]=={cuda}.*"
        folder = runtime.cache.made_once(
            runtime.cache.toolchains / f"cuda-{cuda}-{library.name}-{runtime.platform}",
            lambda into: install_from_pypi(runtime, [requirement], into, library.name),
        )
        self._home.assemble(sorted(folder.glob(PACKAGE_FOLDERS)))
        return self._home.has(library.marker)

    def _add_static(self, library: Library) -> bool:
        """Link a static library, which only conda-forge has. Return whether it is new."""
        marker = f"lib/lib{library.static_name}.a"
        if self._home.has(marker):
            return False
        start = "" if library.package_stem.startswith("cuda-") else "lib"
        package = f"{start}{library.package_stem}-static"
        specs = [f"cuda-version {self._cuda}.*", package]
        prefix = conda_prefix(self._runtime, f"cuda-{self._cuda}-{package}", specs)
        self._home.assemble(sorted(prefix.glob("targets/*")))
        return self._home.has(marker)
