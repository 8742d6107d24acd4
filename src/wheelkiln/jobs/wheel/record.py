"""Describes a checked wheel for the manifest."""

import os
from pathlib import Path

from wheelkiln import __version__
from wheelkiln.artifacts.build_settings import settings_record
from wheelkiln.artifacts.manifest import ManifestEntry, Origin, framework_fields
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.runtimes import describe_runtime
from wheelkiln.buildenv.sources import Source
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.system.hashing import file_digest

from .checks import Checks
from .repair import Repaired


def manifest_entry(
    cell_build: CellBuild,
    wheel: Repaired,
    checks: Checks,
    image: ContainerImage | None,
    origin: Origin,
    inputs: str,
    files_read: list[str],
) -> ManifestEntry:
    """Return the manifest's entry for a wheel that has passed its checks."""
    target, stats = cell_build.target, cell_build.job_context.compile_stats
    if stats:
        stats.update()
    # A Dockerfile brings its own compilers, whose versions we don't know.
    toolkit = None if target.wheel.dockerfile else cell_build.compilers.toolkit
    gcc = None if target.wheel.dockerfile else cell_build.compilers.gcc
    runtime, image_used = describe_runtime(image)
    return ManifestEntry(
        file=wheel.wheel.name,
        sha256=file_digest(wheel.wheel),
        name=target.name,
        version=wheel.version,
        cell=target.cell.to_json(),
        source=origin,
        inputs=inputs,
        runtime=runtime,
        image=image_used,
        compilers={
            "nvcc": toolkit.version if toolkit else None,
            "c++": gcc.version if gcc else None,
        },
        python=cell_build.python.version,
        archs=list(map(str, target.archs)),
        fingerprinted_files=stats.fingerprinted_files if stats else 0,
        wheelkiln=__version__,
        cxx11_abi=checks.cxx11_abi,
        checks=checks.results,
        settings=settings_record(cell_build.run_context.project, target),
        files_read=files_read,
        extra=framework_fields(target.cell.framework, cell_build.framework_version),
    )


def own_files_read(cell_build: CellBuild, source: Source) -> list[str]:
    """Return the package's files that the compilers read, relative to the package's folder.

    Files that the build generated, and files outside that folder, are left out.
    """
    stats = cell_build.job_context.compile_stats
    if not stats:
        return []
    stats.update()
    own, root = set(source.files), cell_build.source_root.resolve()
    paths = {Path(os.path.normpath(path)) for path in stats.files_read}
    return sorted(
        str(path.relative_to(cell_build.source_folder))
        for path in paths
        if path.is_relative_to(cell_build.source_folder)
        and os.path.relpath(path.resolve(), root) in own
    )
