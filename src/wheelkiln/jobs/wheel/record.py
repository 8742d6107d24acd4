"""Describes a checked wheel for the manifest."""

from wheelkiln import __version__
from wheelkiln.artifacts.manifest import ManifestEntry, Origin, framework_fields
from wheelkiln.buildenv.cell_build import CellBuild
from wheelkiln.buildenv.runtimes import describe_runtime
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
        extra=framework_fields(target.cell.framework, cell_build.framework_version),
    )
