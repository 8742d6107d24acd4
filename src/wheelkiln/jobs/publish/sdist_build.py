"""Builds a package's sdist reproducibly."""

import gzip
import sys
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.metadata import parse_email

from wheelkiln.commands.variables import own_variables
from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.jobs.job_context import JobContext
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.runtime.base import Runtime
from wheelkiln.sources.build_system import build_requirements, package_of
from wheelkiln.sources.resolve import Source
from wheelkiln.sources.sdist_download import unpack_sdist
from wheelkiln.steps.backend import BuildBackend
from wheelkiln.steps.base import source_date_epoch
from wheelkiln.steps.build import install_build_requirements
from wheelkiln.steps.constraints import constrained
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
    source, runtimes = replace(source, inlines_links=True), run_context.runtimes
    try:
        # Most packages need neither their framework nor nvcc for it.
        with runtimes.open(None, job_context) as runtime:
            copy = run_context.stage(source, runtime).package
            python = Python(sys.executable, "", "")
            environment = Environment(constrained(runtime, target), python, runtime.work / "env")
            _install(environment, [*build_requirements(copy), *target.wheel.requires], copy)
            env = own_variables(target.wheel) | environment.activation()
            return _repack(_call_backend(runtime, environment, env, copy), folder)
    except WheelkilnError as error:
        if isinstance(error, DiskFull) or not (
            target.cell.framework or target.cell.cuda or target.image
        ):
            raise

    job_context.note(f"the sdist of {target.name} doesn't build without its cell: setting that up")
    image = runtimes.choose_image(target.image, target.cell, job_context)
    with runtimes.open(image, job_context) as runtime:
        setup = run_context.set_up_build(target, source, [], runtime, job_context)
        install_build_requirements(setup, job_context)
        built = _call_backend(runtime, setup.environment, setup.variables, setup.source.package)
        return _repack(built, folder)


def _install(environment: Environment, requirements: list[str], source: Path) -> None:
    """Install the build requirements that are no framework."""
    wanted = [text for text in requirements if package_of(text) not in FRAMEWORKS]
    environment.install(wanted, "installing the build requirements", cwd=source)


def _call_backend(
    runtime: Runtime, environment: Environment, env: Mapping[str, str], source: Path
) -> Path:
    backend = BuildBackend(runtime, environment, env, source)
    _install(environment, backend.extra_requirements("sdist"), source)
    environment.make_private()
    sdist = backend.build("sdist")

    # This shows a missing file that `setup.py` itself reads, which no compiler reports.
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
    return sdist


def _repack(built: Path, folder: Path) -> Path:
    """Copy an sdist into `folder` with fixed dates, owners, modes and order.

    The copy has the normalized name that PyPI demands, which setuptools gives only from 69.3 on.
    """
    date = max(source_date_epoch(), _EARLIEST_DATE)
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
