"""Describes a checked wheel for the manifest."""

import os
from pathlib import Path

import msgspec

from wheelkiln import __version__
from wheelkiln.artifacts.build_settings import settings_record
from wheelkiln.artifacts.manifest import ManifestEntry, framework_fields
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.runtimes import describe_runtime
from wheelkiln.buildenv.source_reads import parts_read
from wheelkiln.buildenv.source_tree import is_git_state
from wheelkiln.buildenv.sources import Source
from wheelkiln.checks.binaries import UnpackedWheel
from wheelkiln.checks.wheel import Checks
from wheelkiln.config.globs import PathFilter
from wheelkiln.config.sources import Folder, watched_paths
from wheelkiln.config.wheels import wheel_key
from wheelkiln.system.hashing import file_digest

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
    compiled = stats.files_read if stats else ()
    also_read = parts_read(
        cell_build.runtime, cell_build.source_root, inputs.source.parts, compiled
    )
    return ManifestEntry(
        file=wheel.wheel.name,
        sha256=file_digest(wheel.wheel),
        name=target.name,
        version=wheel.version,
        cell=target.cell.to_json(),
        source=inputs.source.origin_with(also_read),
        inputs=inputs.digest(target.cell, also_read),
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
        also_read=also_read,
        needs=inputs.needed,
        skipped_checks=target.wheel.skip_checks,
        extra=framework_fields(target.cell.framework, cell_build.framework_version),
    )


def as_shared(entry: ManifestEntry, built: ManifestEntry, inputs: WheelInputs) -> ManifestEntry:
    """Return the entry of a cell that checked another cell's wheel, with that build's facts."""
    also_read = sorted({*entry.also_read, *built.also_read})
    return msgspec.structs.replace(
        entry,
        built_for=built.built_for or built.cell,
        compilers=built.compilers,
        fingerprinted_files=built.fingerprinted_files,
        light_header_files=built.light_header_files,
        files_read=built.files_read,
        also_read=also_read,
        source=inputs.source.origin_with(also_read),
        inputs=inputs.digest(inputs.target.cell, also_read),
    )


def warn_of_unwatched_files(cell_build: CellBuild, source: Source, also_read: list[str]) -> None:
    """Warn if the build read a file of the project whose change would not select the wheel."""
    project, target = cell_build.run_context.project, cell_build.target
    if not isinstance(target.source, Folder) or target.wheel.paths is not None:
        return
    root = project.root.resolve()
    watched = PathFilter(watched_paths(project, target.wheel, target.source))
    ignored = PathFilter(project.config.ignore)
    paths = (source.root / part for part in also_read if not is_git_state(part))
    names = (str(p.relative_to(root)) for p in paths if p.is_file() and p.is_relative_to(root))
    if name := next((n for n in names if not (watched.matches(n) or ignored.matches(n))), None):
        cell_build.job_context.warn(
            f"the build of {target.name} read {name}, but a change to that file doesn't select it "
            f"in CI. List the source and such files in {wheel_key(target.name)}.paths."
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
