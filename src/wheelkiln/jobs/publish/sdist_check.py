"""Checks that an sdist holds all that its wheel's build read, by building the wheel from it."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import this_platform
from wheelkiln.sources.resolve import Source, files_below
from wheelkiln.sources.sdist_download import unpack_sdist
from wheelkiln.steps.build import build
from wheelkiln.system.units import counted
from wheelkiln.wheels.contents import installed_path, member_names, missing_from_sdist
from wheelkiln.wheels.manifest import ManifestEntry

from .rules import abridged
from .sdist_build import HOW_TO_ADD_FILES

_FIX = f"To add a file, {HOW_TO_ADD_FILES}. To release no sdist, set sdist = false."


def require_in_sdist(sdist: Path, files: Iterable[str]) -> None:
    """Raise unless the sdist has these files, which are named from the package's folder."""
    if missing := missing_from_sdist(sdist, files):
        raise WheelkilnError(
            f"nobody could build {sdist.name}: it lacks {counted(len(missing), 'file')} that "
            f"the wheels were built from: {abridged(missing)}. {_FIX}"
        )


def check_sdist(
    run_context: RunContext,
    target: WheelTarget,
    source: Source,
    entry: ManifestEntry,
    sdist: Path,
    job_context: JobContext,
) -> None:
    """Raise unless the sdist gives the wheel of `entry`, which was built from `source`."""
    require_in_sdist(sdist, entry.files_read)
    prefix = f"{source.subdirectory}/" if source.subdirectory else ""
    own = [name.removeprefix(prefix) for name in source.files if name.startswith(prefix)]
    if not _can_build_here(run_context, target):
        if not entry.files_read:
            # No compiler has said what it read, so it may have been any of these.
            require_in_sdist(sdist, (name for name in own if name.endswith(cuda.SOURCE_SUFFIXES)))
        return

    try:
        rebuilt = _build_from(run_context, target, source, entry, sdist, job_context)
    except DiskFull:
        raise
    except WheelkilnError as error:
        raise WheelkilnError(
            f"nobody could build {sdist.name}: the wheel's build fails in it. {_FIX}\n{error}"
        ) from None

    # A backend ships whatever it finds, and so doesn't miss a module or a data file.
    shipped = member_names(run_context.wheelhouse.folder / entry.file)
    lost = {str(installed_path(name)) for name in shipped} - rebuilt
    missing = [name for name in own if not lost.isdisjoint(_endings(name))]
    require_in_sdist(sdist, missing)


def _can_build_here(run_context: RunContext, target: WheelTarget) -> bool:
    """Return whether this run can build the wheel a second time.

    It can't if a Dockerfile builds the wheel, if the wheel is for another platform, or if other
    runners compiled its kernels, which are then not in this runner's cache.
    """
    lacks_kernels = run_context.request.distribution.gather and target.cell.cuda
    is_foreign = target.cell.platform != this_platform()
    return not (target.wheel.dockerfile or lacks_kernels or is_foreign)


def _build_from(
    run_context: RunContext,
    target: WheelTarget,
    source: Source,
    entry: ManifestEntry,
    sdist: Path,
    job_context: JobContext,
) -> set[str]:
    """Build a wheel from the sdist, and return the paths that it would install."""
    runtimes = run_context.runtimes
    image = (
        runtimes.choose_image(entry.image.name, target.cell, job_context) if entry.image else None
    )
    with (
        tempfile.TemporaryDirectory(dir=run_context.folder) as scratch,
        runtimes.open(image, job_context) as runtime,
    ):
        unpacked, root = Path(scratch, "unpacked"), Path(scratch, "root")
        unpack_sdist(sdist, unpacked)
        # At the package's own path, its compiles are in the cache.
        (root / source.subdirectory).parent.mkdir(parents=True, exist_ok=True)
        next(unpacked.iterdir()).rename(root / source.subdirectory)
        from_sdist = Source(root, source.origin, source.subdirectory, files_below(root))

        setup = run_context.set_up_build(target, from_sdist, entry.needs, runtime, job_context)
        return {str(installed_path(name)) for name in member_names(build(setup, job_context).path)}


def _endings(path: str) -> list[str]:
    """Return a path, and each shorter one that leaves out its first folders."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
