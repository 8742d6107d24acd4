"""Fills a release bundle with wheels from the wheelhouse, and with sdists."""

import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.cells import cell_title, make_cell
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import this_platform
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels.filenames import identify_own
from wheelkiln.wheels.gate import require_shippable
from wheelkiln.wheels.manifest import ManifestEntry
from wheelkiln.wheels.wheelfile import without_cell

from .bundle import Bundle, BundleFile, BundleTarget
from .pypi_frameworks import pin_conflict
from .release_plan import ReleasePlan
from .sdist_check import require_in_sdist
from .sdists import obtain_sdist, sdist_cells
from .selection import select
from .settings import TargetSettings
from .targets.base import OutgoingRelease

CellsByTarget = Mapping[str, list[WheelTarget]]


class BundleBuilder:
    """Builds one bundle. Its folder appears only once it is complete."""

    def __init__(
        self, run_context: RunContext, release: ReleasePlan, outgoing: OutgoingRelease, folder: Path
    ) -> None:
        self._run_context = run_context
        self._release = release
        self._outgoing = outgoing
        self._job_context = outgoing.job_context
        self._final_folder = folder
        self._folder = folder.with_name(".partial")
        self._files: dict[str, BundleFile] = {}
        self._sdists: dict[str, str] = {}

    def build(self, cells: CellsByTarget, *, adding: bool) -> Bundle:
        """Bundle each target's cells. With `adding`, they join a release that is out already."""
        remove_tree(self._folder)
        self._folder.mkdir()
        try:
            bundle = self._collect(cells, adding=adding)
            bundle.save(self._folder)
            remove_tree(self._final_folder)
            os.rename(self._folder, self._final_folder)
        finally:
            remove_tree(self._folder)
        return bundle

    def _collect(self, cells: CellsByTarget, *, adding: bool) -> Bundle:
        release, outgoing = self._release, self._outgoing
        self._job_context.enter("checking the wheelhouse")
        entries = self._find_wheels([wheel for wheels in cells.values() for wheel in wheels])

        targets = {}
        for target in (t for t in release.publishing.targets if cells.get(t.name)):
            files = []
            for entry in (entries[job_id] for job_id in _job_ids(target, cells[target.name])):
                optional = adding or entry.name not in release.publishing.released
                files.append(self._add_wheel(target, entry, optional=optional))
            self._check_variants(target, files)
            if not adding:
                files += map(self._add_sdist, sdist_cells(release, target))
            targets[target.name] = BundleTarget(outgoing.target(target).url, sorted(set(files)))

        all_files = list(self._files.values())
        return Bundle(outgoing.version, outgoing.commit, outgoing.tag, all_files, targets)

    def _find_wheels(self, wheels: list[WheelTarget]) -> dict[str, ManifestEntry]:
        """Return each wheel's checked manifest entry. Raise if it was skipped, or is refused."""
        run_context = self._run_context
        skipped_ids = set(self._job_context.job.needs).difference(run_context.wheels)
        if skipped := dict.fromkeys(wheel.title for wheel in wheels if wheel.id in skipped_ids):
            raise WheelkilnError(
                f"a release is due, but it needs {', '.join(skipped)}, which this run skipped. "
                f"This machine builds only for {this_platform()}: use a runner for each platform "
                "(`invoke init --ci github`), or take that platform out of the matrix."
            )
        entries = select(run_context.project, run_context.wheelhouse, self._release, wheels)
        # The cells of a merged wheel are in no bundle, so sending it would not ask about them.
        folder = run_context.wheelhouse.folder
        require_shippable(run_context.project, [(folder / e.file, e) for e in entries.values()])
        return entries

    def _check_variants(self, target: TargetSettings, files: list[str]) -> None:
        """Refuse to have installers choose among a package's variants."""
        if target.table.github_release:
            return
        versions = {identify_own(file)[:2] for file in files}
        for project, count in Counter(project for project, _ in versions).items():
            if count > 1:
                problem = (
                    f"{target.title} gets {count} variants of {project} in one list. Installers "
                    "take the highest, and replace the user's framework to fit it. Give the "
                    "wheel merge = true, or serve the variants apart, with `invoke index`."
                )
                self._run_context.accept("several-variants", problem, self._job_context)

    def _add_wheel(self, target: TargetSettings, entry: ManifestEntry, *, optional: bool) -> str:
        """Copy a wheel in, renamed if it is for PyPI, and return its file name."""
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            # The copy is what is checked and sent: another run may be writing to the wheelhouse.
            copy = Path(shutil.copy(self._run_context.wheelhouse.folder / entry.file, scratch))
            if file_digest(copy) != entry.sha256:
                raise WheelkilnError(f"{entry.file} changed while it was read. Run again.")
            config, cuda = self._run_context.project.config, make_cell(entry.cell).cuda
            if target.is_main and (problem := pin_conflict(copy, cuda, config)):
                self._run_context.accept("other-cuda", problem, self._job_context)
            if target.is_main and make_cell(entry.cell).local_version:
                copy = without_cell(copy, copy.with_name("contents"), copy.parent)
            return self._add(copy, entry, optional=optional)

    def _add_sdist(self, wheel: WheelTarget) -> str:
        """Build a package's sdist, once, and return its file name. Add its wheels first."""
        name, run_context, job_context = wheel.name, self._run_context, self._job_context
        if name not in self._sdists:
            source = run_context.source_of(wheel, job_context.log)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                sdist = obtain_sdist(run_context, wheel, Path(scratch), job_context)
                self._sdists[name] = self._add(sdist, None, optional=False)
            self._check_sdist(name, self._files[sdist.name], source.hash)
        return self._sdists[name]

    def _check_sdist(self, name: str, sdist: BundleFile, source_hash: str) -> None:
        """Raise an error unless the package's wheels could be built from the sdist."""
        files_read: set[str] = set()
        for wheel in self._files.values():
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

    def _add(self, path: Path, built: ManifestEntry | None, *, optional: bool) -> str:
        """Move a file into the bundle, and return its name."""
        file = BundleFile(path.name, file_digest(path), path.stat().st_size, optional, built)
        for other in self._files.values():
            if other.identity == file.identity and other.sha256 != file.sha256:
                raise WheelkilnError(
                    f"a collision: {_maker(other)} and {_maker(file)} both give {file.file}, "
                    "with different bytes. Publish only one of them."
                )

        first = self._files.setdefault(file.file, file)
        if built and first.built and built.cell not in (first.built.cell, *first.other_cells):
            first.other_cells.append(built.cell)
        path.replace(self._folder / file.file)
        return file.file


def _job_ids(target: TargetSettings, wheels: list[WheelTarget]) -> list[str]:
    """Return the ids of the jobs whose files a target gets."""
    ids = (wheel.merge_id if target.takes_merged(wheel.wheel) else wheel.id for wheel in wheels)
    return list(dict.fromkeys(ids))


def _maker(file: BundleFile) -> str:
    """Return what built a file, for a message."""
    return cell_title(file.built.name, file.built.cell) if file.built else "an sdist's build"
