"""Gathers all that one cell's wheel is made from, and tells whether a wheel is up to date."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import msgspec
from packaging.utils import canonicalize_name

from wheelkiln import __version__
from wheelkiln.commands.variables import callers_digest, input_variables, own_variables
from wheelkiln.config.accept import accepted_for_wheels
from wheelkiln.config.constraints import constraints_text
from wheelkiln.config.patches import as_git_wrote_it
from wheelkiln.environments.cell import requirements_that_apply
from wheelkiln.frameworks import install_settings
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Cell
from wheelkiln.model.image_result import ImageResult
from wheelkiln.repo.change import is_table_committed
from wheelkiln.repo.git import file_at
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.runtime.host import BUILD_VARIABLES
from wheelkiln.sources import file_copies
from wheelkiln.sources.build_system import build_requirements
from wheelkiln.sources.listing import list_files
from wheelkiln.sources.resolve import Source
from wheelkiln.steps.base import source_date_epoch
from wheelkiln.system import process
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.system.log import is_secret_name
from wheelkiln.wheels.build_settings import direct_settings, patch_digests
from wheelkiln.wheels.filenames import identify_own
from wheelkiln.wheels.manifest import FolderOrigin, ListedFile, ManifestEntry

from .needs import Need

_FULL_PATH = re.compile(r"(?:^|\s|file://)(/[^\s;#]+)")


@dataclass(frozen=True)
class WheelInputs:
    """What affects a wheel, and is known without setting its cell up."""

    run_context: RunContext
    target: WheelTarget
    source: Source
    image: ContainerImage | None
    """None for the host."""
    needed: list[ListedFile]
    """Other wheels of the table, each after those that it needs."""
    builder: ImageResult | None
    """The image that this run built for the wheel's `builder`."""

    def digest(self, cell: Cell) -> str:
        """Return the manifest's `inputs` for a build in this cell."""
        return make_key(self._shared_digest, cell, self.target.wheel.skip_checks)

    def build_digest(self) -> str:
        """Return a digest of all the inputs but `skip-checks`, which can't change the wheel."""
        return make_key(self._shared_digest, self.target.cell)

    def match(self, entry: ManifestEntry, cell: Cell) -> bool:
        """Return whether an entry's wheel was made from these inputs, for the given cell."""
        is_its_cell = (entry.name, entry.cell) == (self.target.name, cell.to_json())
        return is_its_cell and entry.inputs == self.digest(cell)

    def departures(self) -> list[str]:
        """Return how this build differs from the committed table's. The gate refuses any such."""
        run_context, target, found = self.run_context, self.target, []
        project = run_context.project
        commit = "Commit, and run `nox -s wheels`."
        if not is_table_committed(project):
            found.append(f"it was built under a table that is not committed. {commit}")
        for patch in self.source.patches:
            committed = self._committed(patch.name)
            if committed is None or as_git_wrote_it(committed) != patch.content:
                found.append(f"its patch {patch.name} was not committed. {commit}")
        if name := target.wheel.build_constraints:
            committed = self._committed(name)
            if committed is None or constraints_text(committed) != target.constraints:
                found.append(f"its build-constraints {name} were not committed. {commit}")

        mode = project.config.runtime
        needs_image = mode == "container" or (mode == "auto" and target.image)
        if target.has_other_image:
            found.append(
                "it was built in another image than the table's. Build it without --image."
            )
        elif needs_image and not (self.image or target.wheel.dockerfile):
            found.append(
                "it was built on a host and not in its image. Build it where a container engine "
                'answers, or set runtime = "host".'
            )

        needed = {wheel.sha256 for wheel in self.needed}
        for other in list(run_context.wheels.values()):
            is_dirty = isinstance(other.source, FolderOrigin) and other.source.dirty is not False
            if other.sha256 in needed and (is_dirty or other.departures):
                found.append(
                    f"it was built with {other.file}, which can't be released. Mend that one first."
                )
        return found

    def _committed(self, name: str) -> bytes | None:
        """Return HEAD's version of a file that the table names, or None if HEAD has none."""
        root = self.run_context.project.root
        return file_at(root, "HEAD", os.path.relpath(root / name, root))

    @cached_property
    def _shared_digest(self) -> str:
        target, source, config = self.target, self.source, self.run_context.project.config
        wheel = msgspec.structs.replace(direct_settings(target.wheel), skip_checks=[])
        cache, active = self.run_context.cache, self.run_context.request.active
        variables = input_variables(target.wheel, cache)
        if self.image:
            system: object = [self.image.id, config.container_args]
        else:
            compiler = process.query([os.environ.get("CXX") or "g++", "--version"]).output
            system = [compiler, [os.environ.get(name) for name in BUILD_VARIABLES]]
        return make_key(
            __version__,
            [target.name, target.archs, msgspec.to_builtins(wheel), variables],
            [source.hash, source.git_state, source.subdirectory, patch_digests(source.patches)],
            [source_date_epoch(), accepted_for_wheels(config), self._named_files()],
            [system, install_settings(config), config.cache.fingerprints, target.nightly],
            [dict(target.build_args), target.constraints],
            active and callers_digest(active.variables, cache),
            [other.sha256 for other in self.needed],
        )

    def _named_files(self) -> list[str]:
        """Return a digest of each file that a requirement or a variable names by its full path."""
        wheel, folder = self.target.wheel, self.source.root / self.source.subdirectory
        requirements = [*build_requirements(folder), *wheel.requires, *wheel.test_requires]
        # The digest of a file with a password would let anyone guess that.
        values = [v for name, v in own_variables(wheel).items() if not is_secret_name(name)]
        digests = []
        for text in (*requirements, *values):
            for path in map(Path, map(unquote, _FULL_PATH.findall(text))):
                if os.path.isfile(path):
                    digests.append(file_digest(path))
                elif text in requirements and file_copies.is_package(path):
                    files = list_files(path, self.run_context.cache.root)
                    digests.append(file_copies.hash_files(path, files))
        return digests


def needed_wheels(
    run_context: RunContext, needs: Sequence[Need], cell: Cell, job_context: JobContext
) -> list[ListedFile]:
    """Return the wheels that the needed jobs gave, each after those that it needs."""
    by_project = {}
    for need in needs:
        entry = run_context.wheels[need.name]
        if need.requirement is None or _is_wanted(entry, need.requirement, cell, job_context):
            for wheel in (*entry.needs, entry.listed):
                by_project[identify_own(wheel.file).project] = wheel
    return list(by_project.values())


def _is_wanted(entry: ManifestEntry, text: str, cell: Cell, job_context: JobContext) -> bool:
    """Return whether a requirement applies in a cell, and a wheel of this run meets it."""
    try:
        [requirement] = requirements_that_apply([text], cell.python, "")
    except ValueError:
        # It is for another Python, or else the installer reports it.
        return False
    project, version, _ = identify_own(entry.file)
    is_its_package = project == canonicalize_name(requirement.name)
    if is_its_package and requirement.specifier.contains(version, prereleases=True):
        return True
    job_context.warn(f"{entry.file} doesn't meet {text!r}, so that is looked up on the index")
    return False
