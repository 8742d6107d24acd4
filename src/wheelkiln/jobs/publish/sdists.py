"""Builds a release's sdists ahead of the job that holds the publishing token.

Building one installs its build requirements and runs its `setup.py`, and that job must do neither.
"""

import shutil
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import this_platform
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.files import OUTPUT_FOLDER

from .release_plan import ReleasePlan
from .sdist_build import build_sdist
from .sdist_check import check_sdist
from .settings import TargetSettings

_FOLDER = f"{OUTPUT_FOLDER}/sdists"


def sdist_cells(release: ReleasePlan, target: TargetSettings) -> list[WheelTarget]:
    """Return one cell of each package whose sdist a whole release sends to a target."""
    # A nightly's sdist would build a wheel of another version.
    if not target.table.sdist or release.nightly:
        return []
    names = [name for name in target.wheels if name in release.publishing.released]
    cells = sorted(
        release.cells_of(target), key=lambda wheel: wheel.cell.platform != this_platform()
    )
    return [next(wheel for wheel in cells if wheel.name == name) for name in names]


def prepare_sdists(run_context: RunContext, release: ReleasePlan, job_context: JobContext) -> None:
    """Build every sdist that the release may send into `.wheelkiln/sdists`."""
    folder = run_context.project.root / _FOLDER
    remove_tree(folder)
    targets = release.publishing.targets if release.is_due else []
    wheels = {wheel.name: wheel for target in targets for wheel in sdist_cells(release, target)}
    for name, wheel in wheels.items():
        (folder / name).mkdir(parents=True)
        obtain_sdist(run_context, wheel, folder / name, job_context)


def obtain_sdist(
    run_context: RunContext, wheel: WheelTarget, folder: Path, job_context: JobContext
) -> Path:
    """Put a package's sdist into `folder`, and return its path. The release job builds none."""
    if run_context.request.release.part != "send":
        job_context.enter("building the sdist")
        source = run_context.source_of(wheel, job_context.log)
        sdist = build_sdist(run_context, wheel, source, folder, job_context)
        for entry in run_context.wheelhouse.complete_entries():
            is_its_cell = (entry.name, entry.cell) == (wheel.name, wheel.cell.to_json())
            if is_its_cell and entry.source.hash == source.hash:
                check_sdist(run_context, wheel, source, entry, sdist, job_context)
                break
        return sdist
    prepared = next((run_context.project.root / _FOLDER / wheel.name).glob("*.tar.gz"), None)
    if prepared is None:
        raise WheelkilnError(
            f"the sdist of {wheel.name} did not arrive from the report job. Run that job again."
        )
    return Path(shutil.copy(prepared, folder))
