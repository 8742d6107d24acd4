"""Describes a checked wheel for the manifest."""

import os
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.jobs.runtimes import describe_runtime
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.steps.checks.wheel import Checks
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels.binaries import UnpackedWheel
from wheelkiln.wheels.build_settings import settings_record
from wheelkiln.wheels.manifest import ManifestEntry, framework_fields

from .departures import departures
from .inputs import WheelInputs


def manifest_entry(
    cell_build: CellBuild,
    wheel: UnpackedWheel,
    checks: Checks,
    inputs: WheelInputs,
    files_read: list[str],
) -> ManifestEntry:
    """Return the manifest's entry for a wheel that has passed its checks."""
    target, stats = cell_build.target, cell_build.job_context.compile_stats
    if stats:
        stats.update()
    # A Dockerfile brings its own compilers, whose versions we don't know.
    toolkit = None if target.wheel.dockerfile else cell_build.compilers.toolkit
    gcc = None if target.wheel.dockerfile else cell_build.compilers.gcc
    runtime, image_used = describe_runtime(inputs.image)
    return ManifestEntry(
        file=wheel.wheel.name,
        sha256=file_digest(wheel.wheel),
        name=target.name,
        version=wheel.version,
        cell=target.cell.to_json(),
        source=inputs.source.origin,
        inputs=inputs.digest(target.cell),
        runtime=runtime,
        image=image_used,
        compilers={
            "nvcc": toolkit.version if toolkit else None,
            "c++": gcc.version if gcc else None,
        },
        python=cell_build.python.version,
        archs=list(map(str, target.archs)),
        fingerprinted_files=stats.fingerprinted_files if stats else 0,
        light_header_files=len(stats.light_header_files) if stats else 0,
        wheelkiln=__version__,
        cxx11_abi=checks.cxx11_abi,
        checks=checks.results,
        settings=settings_record(cell_build.run_context.project, target),
        files_read=files_read,
        departures=departures(inputs),
        needs=inputs.needed,
        skipped_checks=target.wheel.skip_checks,
        extra=framework_fields(target.cell.framework, cell_build.framework_version),
    )


def as_shared(entry: ManifestEntry, built: ManifestEntry) -> ManifestEntry:
    """Return the entry of a cell that checked another cell's wheel, with that build's facts."""
    return msgspec.structs.replace(
        entry,
        built_for=built.built_for or built.cell,
        compilers=built.compilers,
        fingerprinted_files=built.fingerprinted_files,
        light_header_files=built.light_header_files,
        files_read=built.files_read,
    )


def own_files_read(cell_build: CellBuild) -> list[str]:
    """Return the source's files that the compilers read, relative to the package's folder.

    Files that the build generated are left out.
    """
    stats = cell_build.job_context.compile_stats
    if not stats:
        return []
    stats.update()
    own, root = set(cell_build.source.files), cell_build.source_root.resolve()
    paths = {Path(os.path.normpath(path)) for path in stats.files_read}
    return sorted(
        os.path.relpath(path, cell_build.source_folder)
        for path in paths
        if os.path.relpath(path.resolve(), root) in own
    )
