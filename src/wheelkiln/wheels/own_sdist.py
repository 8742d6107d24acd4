"""Building a package's sdist, to the same bytes every time."""

import gzip
import sys
import tarfile
from pathlib import Path

from ..config.cells import SHORT_NAMES
from ..engine.activity import Activity
from ..process import CommandFailed
from ..runtime.base import Runtime
from ..runtime.environment import Environment
from ..runtime.pythons import Python
from ..workspace.build_system import names, read_build_system
from ..workspace.compilers import source_date_epoch
from ..workspace.shared import Shared
from ..workspace.variables import own_variables
from .build import install_requirements
from .hooks import call_hook
from .plan import Target
from .sources import Source
from .workbench import Workbench

# Building a wheel zips these files, and west of Greenwich 1980 begins too early for that.
_EARLIEST_DATE = 946684800
_NATIVE = (".c", ".cc", ".cpp", ".cu")


def build_sdist(
    shared: Shared, target: Target, source: Source, folder: Path, activity: Activity
) -> Path:
    try:
        sdist = _build_plainly(shared, target, source, folder, activity)
    except CommandFailed:
        if not (target.cell.framework or target.cell.cuda or target.image):
            raise
        activity.note(f"the sdist of {target.name} doesn't build without its cell: setting that up")
        sdist = _build_in_cell(shared, target, source, folder, activity)
    with tarfile.open(sdist) as tar:
        packed = tar.getnames()
    native = [name for name in source.files if name.endswith(_NATIVE)]
    if target.cell.cuda and native and not any(name.endswith(_NATIVE) for name in packed):
        activity.warn(f"{sdist.name} holds no native source, such as {native[0]}: see MANIFEST.in")
    return sdist


def _build_plainly(
    shared: Shared, target: Target, source: Source, folder: Path, activity: Activity
) -> Path:
    """Most packages need neither torch nor nvcc for it, and the machine may have neither."""
    with shared.open_runtime(None, activity) as runtime:
        copy = source.stage(runtime.work / "src", runtime.log)
        environment = Environment(runtime, Python(sys.executable, "", ""), runtime.work / "env")
        declared = [*read_build_system(copy).requires, *target.wheel.requires]
        wanted = [text for text in declared if not _is_framework(text)]
        environment.install(wanted, "installing the build requirements", cwd=copy)
        env = own_variables(target.wheel) | environment.activation()
        return _repack(_call_backend(runtime, environment, env, copy), folder)


def _build_in_cell(
    shared: Shared, target: Target, source: Source, folder: Path, activity: Activity
) -> Path:
    image = shared.choose_image(target.image, target.cell, activity)
    with shared.open_runtime(image, activity) as runtime:
        bench = Workbench(shared, target, source, runtime, activity)
        install_requirements(bench)
        built = _call_backend(runtime, bench.environment, bench.build_env, bench.source_folder)
        return _repack(built, folder)


def _call_backend(
    runtime: Runtime, environment: Environment, env: dict[str, str], source: Path
) -> Path:
    system = read_build_system(source)
    more = call_hook(runtime, environment, system, "get_requires_for_build_sdist", env, source)
    wanted = [text for text in more if not _is_framework(text)]
    environment.install(wanted, "installing the build requirements", cwd=source)
    environment.make_private()
    return Path(call_hook(runtime, environment, system, "build_sdist", env, source))


def _is_framework(requirement: str) -> bool:
    return any(names(requirement, framework) for framework in SHORT_NAMES)


def _repack(built: Path, folder: Path) -> Path:
    """Backends record the time, the owner and the order of the disk."""
    date = max(int(source_date_epoch()), _EARLIEST_DATE)
    sdist = folder / built.name
    with (
        tarfile.open(built) as original,
        sdist.open("wb") as file,
        gzip.GzipFile("", "wb", fileobj=file, mtime=0) as compressed,
        tarfile.open(mode="w", fileobj=compressed, format=tarfile.PAX_FORMAT) as tar,
    ):
        for member in sorted(original, key=lambda member: member.name):
            plain = tarfile.TarInfo(member.name)
            plain.type, plain.size, plain.linkname = member.type, member.size, member.linkname
            plain.mtime, plain.mode = date, 0o755 if member.mode & 0o100 else 0o644
            tar.addfile(plain, original.extractfile(member) if member.isreg() else None)
    return sdist
