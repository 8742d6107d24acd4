"""Tells how a build differs from the one that the committed table describes."""

import os
from collections.abc import Iterator

from wheelkiln.config.patches import Patch, as_git_wrote_it
from wheelkiln.config.project import Project
from wheelkiln.jobs.runtimes import image_request
from wheelkiln.repo.change import is_table_committed
from wheelkiln.repo.git import file_at
from wheelkiln.wheels.manifest import FolderOrigin

from .inputs import WheelInputs


def departures(inputs: WheelInputs) -> list[str]:
    """Return each difference with its fix. The gate refuses a wheel that has any."""
    return list(_departures(inputs))


def _departures(inputs: WheelInputs) -> Iterator[str]:
    run_context, target = inputs.run_context, inputs.target
    project = run_context.project
    if not is_table_committed(project):
        yield "it was built under a table that is not committed. Commit, and run `nox -s wheels`."
    for patch in inputs.source.patches:
        if not _is_committed(project, patch):
            yield f"its patch {patch.name} was not committed. Commit, and run `nox -s wheels`."

    mode = project.config.runtime
    prefers_image = mode == "auto" and image_request(target.image, target.cell).prefers_container
    if target.has_other_image:
        yield "it was built in another image than the table's. Build it without --image."
    elif (mode == "container" or prefers_image) and not (inputs.image or target.wheel.dockerfile):
        yield (
            "it was built on a host and not in its image, so it may need a newer glibc. Build it "
            'where a container engine answers, or set runtime = "host".'
        )

    needed = {wheel.sha256 for wheel in inputs.needed}
    for other in list(run_context.wheels.values()):
        is_dirty = isinstance(other.source, FolderOrigin) and other.source.dirty is not False
        if other.sha256 in needed and (is_dirty or other.departures):
            yield f"it was built with {other.file}, which can't be released. Mend that one first."


def _is_committed(project: Project, patch: Patch) -> bool:
    path = os.path.relpath(project.root / patch.name, project.root)
    committed = file_at(project.root, "HEAD", path)
    return committed is not None and as_git_wrote_it(committed) == patch.content
