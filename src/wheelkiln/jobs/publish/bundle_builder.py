"""From the wheelhouse and the source to a bundle's files."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from wheelkiln.artifacts.bundle import BundleFile
from wheelkiln.artifacts.wheelfile import without_cell
from wheelkiln.artifacts.wheelhouse import ManifestEntry, Wheelhouse
from wheelkiln.errors import WheelkilnError
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system.hashing import file_digest

from .plan import ExpectedWheel
from .selection import key_of
from .settings import PYPI

BuildSdist = Callable[[str, Path, JobContext], tuple[Path, str]]
"""Given a wheel's name and a folder. Gives the file, and the hash of its source."""


class BundleBuilder:
    def __init__(self, folder: Path, wheelhouse: Wheelhouse) -> None:
        self._folder = folder
        self._wheelhouse = wheelhouse
        self._makers: dict[str, str] = {}
        self._sdists: dict[str, str] = {}
        self.files: dict[str, BundleFile] = {}

    def add_wheel(
        self, target: str, wanted: ExpectedWheel, entry: ManifestEntry, *, optional: bool
    ) -> str:
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            # The copy is what is checked and sent: another run may be writing to the wheelhouse.
            copy = Path(shutil.copy(self._wheelhouse.folder / entry["file"], scratch))
            if file_digest(copy) != entry["sha256"]:
                raise WheelkilnError(f"{entry['file']} changed while it was read. Run again.")
            if target == PYPI and wanted.cell.local_version:
                copy = without_cell(copy, copy.with_name("contents"), copy.parent)
            return self._add(copy, key_of(wanted), entry, optional)

    def add_sdist(self, name: str, build: BuildSdist, job_context: JobContext) -> str:
        if name not in self._sdists:
            job_context.enter("building the sdist")
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                sdist, source_hash = build(name, Path(scratch), job_context)
                self._sdists[name] = self._add(sdist, name, None, optional=False)
            self._check_sdist(name, self.files[sdist.name], source_hash)
        return self._sdists[name]

    def _check_sdist(self, name: str, sdist: BundleFile, source_hash: str) -> None:
        for wheel in self.files.values():
            if not wheel.built or wheel.built["name"] != name:
                continue
            if wheel.built["source"]["hash"] != source_hash:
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

    def _add(self, path: Path, maker: str, built: ManifestEntry | None, optional: bool) -> str:
        file = BundleFile(path.name, file_digest(path), path.stat().st_size, optional, built)
        for other in self.files.values():
            if other.identity == file.identity and other.sha256 != file.sha256:
                raise WheelkilnError(
                    f"a collision: {self._makers[other.file]} and {maker} both give {file.file}, "
                    "with different bytes. Publish only one of them."
                )
        self._makers.setdefault(file.file, maker)
        self.files.setdefault(file.file, file)
        path.replace(self._folder / file.file)
        return file.file
