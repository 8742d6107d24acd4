"""Builds a package's sdist reproducibly."""

import gzip
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

from packaging.metadata import parse_email

from wheelkiln.commands.variables import own_variables
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.runtime.base import Runtime
from wheelkiln.sources.build_system import build_requirements, package_of
from wheelkiln.sources.resolve import Source
from wheelkiln.sources.sdist_download import unpack_sdist
from wheelkiln.steps.backend import BuildBackend
from wheelkiln.steps.cell_build import CellBuild
from wheelkiln.steps.compilers import source_date_epoch
from wheelkiln.system.process import CommandFailed
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.venv import Environment
from wheelkiln.wheels.filenames import identify_own, read_metadata, sdist_stem

HOW_TO_ADD_FILES = "list it in MANIFEST.in, or wherever your build backend lists an sdist's files"

# Building a wheel zips these files, and in time zones behind UTC, 1980-01-01 is too
# early for a zip file.
_EARLIEST_DATE = 946684800


def build_sdist(
    run_context: RunContext,
    target: WheelTarget,
    source: Source,
    folder: Path,
    job_context: JobContext,
) -> Path:
    """Build the sdist into `folder`, and return its path. The cell is set up only if needed."""
    source = replace(source, inlines_links=True)
    try:
        return _build_on_host(run_context, target, source, folder, job_context)
    except CommandFailed:
        if not (target.cell.framework or target.cell.cuda or target.image):
            raise
    job_context.note(f"the sdist of {target.name} doesn't build without its cell: setting that up")
    return _build_in_cell(run_context, target, source, folder, job_context)


def _build_on_host(
    run_context: RunContext,
    target: WheelTarget,
    source: Source,
    folder: Path,
    job_context: JobContext,
) -> Path:
    """Build the sdist without a framework or nvcc, which most packages don't need for it."""
    with run_context.runtimes.open(None, job_context) as runtime:
        copy = source.stage(runtime.work / "src", runtime.log)
        environment = Environment(runtime, Python(sys.executable, "", ""), runtime.work / "env")
        declared = [*build_requirements(copy), *target.wheel.requires]
        requirements = [text for text in declared if not _is_framework(text)]
        environment.install(requirements, "installing the build requirements", cwd=copy)
        env = own_variables(target.wheel) | environment.activation()
        return _repack(_call_backend(runtime, environment, env, copy), folder)


def _build_in_cell(
    run_context: RunContext,
    target: WheelTarget,
    source: Source,
    folder: Path,
    job_context: JobContext,
) -> Path:
    image = run_context.runtimes.choose_image(target.image, target.cell, job_context)
    with run_context.runtimes.open(image, job_context) as runtime:
        cell_build = CellBuild(run_context, target, source, runtime, job_context)
        cell_build.install_build_requirements()
        built = _call_backend(
            runtime, cell_build.environment, cell_build.build_env, cell_build.source_folder
        )
        return _repack(built, folder)


def _call_backend(
    runtime: Runtime, environment: Environment, env: dict[str, str], source: Path
) -> Path:
    backend = BuildBackend(runtime, environment, env, source)
    requirements = [text for text in backend.extra_requirements("sdist") if not _is_framework(text)]
    environment.install(requirements, "installing the build requirements", cwd=source)
    environment.make_private()
    sdist = backend.build("sdist")
    _check_build_starts(runtime, environment, env, sdist)
    return sdist


def _check_build_starts(
    runtime: Runtime, environment: Environment, env: dict[str, str], sdist: Path
) -> None:
    """Raise an error if the backend, which has just run in the source, fails in the sdist.

    That shows a missing file that `setup.py` itself reads, which no compiler reports.
    """
    unpacked = runtime.work / "unpacked"
    unpacked.mkdir()
    unpack_sdist(sdist, unpacked)
    top = next(unpacked.iterdir())
    try:
        BuildBackend(runtime, environment, env, top).extra_requirements("sdist")
    except WheelkilnError as error:
        raise WheelkilnError(
            f"nobody could build {sdist.name}: its build fails to start once it is unpacked. If it "
            f"lacks a file, {HOW_TO_ADD_FILES}.\n" + str(error).replace(f"{top}/", "")
        ) from None


def _is_framework(requirement: str) -> bool:
    return package_of(requirement) in FRAMEWORKS


def _repack(built: Path, folder: Path) -> Path:
    """Copy an sdist into `folder` with fixed dates, owners, modes and order.

    The copy has the normalized name that PyPI demands, which setuptools gives only from 69.3 on.
    """
    date = max(int(source_date_epoch()), _EARLIEST_DATE)
    stem = sdist_stem(parse_email(read_metadata(built))[0])
    sdist = folder / f"{stem}.tar.gz"
    identify_own(sdist.name)  # refuses metadata that gives no valid file name

    def renamed(name: str) -> str:
        return "/".join([stem, *name.split("/")[1:]])

    with (
        tarfile.open(built) as original,
        sdist.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(mode="w", fileobj=compressed, format=tarfile.PAX_FORMAT) as tar,
    ):
        for member in sorted(original, key=lambda member: member.name):
            plain = tarfile.TarInfo(renamed(member.name))
            plain.type, plain.size = member.type, member.size
            plain.linkname = renamed(member.linkname) if member.islnk() else member.linkname
            plain.mtime, plain.mode = date, 0o755 if member.mode & 0o100 else 0o644
            tar.addfile(plain, original.extractfile(member) if member.isreg() else None)
    return sdist
