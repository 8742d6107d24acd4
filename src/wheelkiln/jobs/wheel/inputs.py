"""Gathers all that one cell's wheel is made from, and tells whether a wheel is up to date."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelkiln import __version__
from wheelkiln.artifacts.build_settings import direct_settings, patch_digests
from wheelkiln.artifacts.filenames import identify_own
from wheelkiln.artifacts.manifest import ListedFile, ManifestEntry
from wheelkiln.buildenv.compilers import source_date_epoch
from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.buildenv.sources import Source
from wheelkiln.buildenv.variables import input_variables
from wheelkiln.frameworks import install_settings
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.runtime.host import BUILD_VARIABLES
from wheelkiln.scheduler.job_context import JobContext
from wheelkiln.system import process
from wheelkiln.system.hashing import make_key

from .needs import Need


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

    def digest(self, cell: Cell, also_read: Sequence[str]) -> str:
        """Return the manifest's `inputs` for a build that read these parts around the package."""
        return make_key(self._shared_digest, cell, self.source.digests(also_read))

    def match(self, entry: ManifestEntry, cell: Cell) -> bool:
        """Return whether an entry's wheel was made from these inputs, for the given cell."""
        is_its_cell = (entry.name, entry.cell) == (self.target.name, cell.to_json())
        return is_its_cell and entry.inputs == self.digest(cell, entry.also_read)

    @cached_property
    def _shared_digest(self) -> str:
        target, source, config = self.target, self.source, self.run_context.project.config
        wheel = direct_settings(target.wheel)
        variables = input_variables(target.wheel, self.run_context.cache)
        if self.image:
            system: object = [self.image.id, config.container_args]
        else:
            compiler = process.query([os.environ.get("CXX") or "g++", "--version"]).output
            system = [compiler, [os.environ.get(name) for name in BUILD_VARIABLES]]
        return make_key(
            __version__,
            [target.name, target.archs, msgspec.to_builtins(wheel), variables],
            [source.hash, source.subdirectory, patch_digests(source.patches), source_date_epoch()],
            [system, install_settings(config), config.cache.fingerprints, target.nightly],
            dict(target.build_args),
            [other.sha256 for other in self.needed],
        )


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
        requirement = Requirement(text)
    except InvalidRequirement:
        # The installer reports it.
        return False
    python = cell.python.rstrip("t")
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    if requirement.marker and not requirement.marker.evaluate(markers):
        return False
    project, version, _ = identify_own(entry.file)
    is_its_package = project == canonicalize_name(requirement.name)
    if is_its_package and requirement.specifier.contains(version, prereleases=True):
        return True
    job_context.warn(f"{entry.file} doesn't meet {text!r}, so that is looked up on the index")
    return False
