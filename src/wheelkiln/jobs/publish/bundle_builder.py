"""Fills a release bundle with wheels from the wheelhouse, and with sdists."""

import shutil
import tempfile
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.cells import cell_title, make_cell
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels.manifest import ManifestEntry
from wheelkiln.wheels.wheelfile import without_cell

from .bundle import BundleFile
from .sdist_check import require_in_sdist
from .sdists import obtain_sdist
from .settings import TargetSettings


class BundleBuilder:
    """Collects a release's files in a folder. `files` describes them, by name."""

    def __init__(self, folder: Path, run_context: RunContext) -> None:
        self._folder = folder
        self._run_context = run_context
        self._wheelhouse = run_context.wheelhouse
        self._titles: dict[str, str] = {}
        self._sdists: dict[str, str] = {}
        self.files: dict[str, BundleFile] = {}

    def add_wheel(self, target: TargetSettings, entry: ManifestEntry, *, optional: bool) -> str:
        """Copy a wheel in, renamed if it is for PyPI, and return its file name."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            # The copy is what is checked and sent: another run may be writing to the wheelhouse.
            copy = Path(shutil.copy(self._wheelhouse.folder / entry.file, scratch))
            if file_digest(copy) != entry.sha256:
                raise WheelkilnError(f"{entry.file} changed while it was read. Run again.")
            if target.is_main and make_cell(entry.cell).local_version:
                copy = without_cell(copy, copy.with_name("contents"), copy.parent)
            return self._add(copy, cell_title(entry.name, entry.cell), entry, optional)

    def add_sdist(self, wheel: WheelTarget, job_context: JobContext) -> str:
        """Build a package's sdist, once, and return its file name. Add its wheels first."""
        name, run_context = wheel.name, self._run_context
        if name not in self._sdists:
            source = run_context.source_of(wheel, job_context.log)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                sdist = obtain_sdist(run_context, wheel, Path(scratch), job_context)
                self._sdists[name] = self._add(sdist, name, None, optional=False)
            self._check_sdist(name, self.files[sdist.name], source.hash)
        return self._sdists[name]

    def _check_sdist(self, name: str, sdist: BundleFile, source_hash: str) -> None:
        """Raise an error unless the package's wheels could be built from the sdist."""
        files_read: set[str] = set()
        for wheel in self.files.values():
            if not wheel.built or wheel.built.name != name:
                continue
            files_read.update(wheel.built.files_read)
            if wheel.built.source.hash != source_hash:
                raise WheelkilnError(
                    f"{wheel.file} was built from other files than the checkout now holds. "
                    "Run `nox -s wheels`."
                )
            ours, theirs = ((f.identity.project, f.identity.version.public) for f in (sdist, wheel))
            if ours != theirs:
                raise WheelkilnError(
                    f"{sdist.file} and {wheel.file} are not one release. Have the build take "
                    "its name and version from the version file alone."
                )
        require_in_sdist(self._folder / sdist.file, files_read)

    def _add(self, path: Path, title: str, built: ManifestEntry | None, optional: bool) -> str:
        """Move a file into the bundle, and return its name. `title` says what built it."""
        file = BundleFile(path.name, file_digest(path), path.stat().st_size, optional, built)
        for other in self.files.values():
            if other.identity == file.identity and other.sha256 != file.sha256:
                raise WheelkilnError(
                    f"a collision: {self._titles[other.file]} and {title} both give {file.file}, "
                    "with different bytes. Publish only one of them."
                )
        self._titles.setdefault(file.file, title)
        first = self.files.setdefault(file.file, file)
        if built and first.built and built.cell not in (first.built.cell, *first.other_cells):
            first.other_cells.append(built.cell)
        path.replace(self._folder / file.file)
        return file.file
