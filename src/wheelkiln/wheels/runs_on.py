"""Works out where a wheel runs: on which glibc, GPUs and drivers."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.accelerators.cuda.device_code import DeviceCode, cubin_runs_on, joined, ptx_runs_on
from wheelkiln.config.schema import Config
from wheelkiln.launcher.api import Arch
from wheelkiln.model.cell import Cell
from wheelkiln.system.files import read_text

from .filenames import oldest_glibc
from .manifest import RunsOn

_GPU_NAMES = Path(cuda.__file__).with_name("gpu_names.toml")
# Cubins run on the first driver of their major version of CUDA:
# https://docs.nvidia.com/deploy/cuda-compatibility/minor-version-compatibility.html
_FIRST_DRIVERS = {"11": 450, "12": 525, "13": 580}
_JETSON_ORIN = 87
# Before this release, Orin runs only its own cubins. See DEVICE_REQUIREMENT in
# https://github.com/pytorch/pytorch/blob/main/torch/cuda/__init__.py
_ORIN_UNIFIED = Version("13.2")


def where_it_runs(platforms: str, cell: Cell, files: Sequence[DeviceCode]) -> RunsOn:
    """Describe a wheel with these platform tags, whose files hold this device code."""
    code = joined(files)
    release = max(filter(None, (file.cuda for file in files)), key=Version, default=cell.cuda)
    found = RunsOn(
        glibc=glibc_of(platforms),
        cuda=release,
        cubins=list(map(str, sorted(code.cubins))),
        ptx=list(map(str, sorted(code.ptx))),
    )
    if release:
        found.ptx_driver = cuda.release_of(release, Config()).driver if code.ptx else None
        has_only_ptx = code.ptx and not code.cubins
        first_driver = _FIRST_DRIVERS.get(release.partition(".")[0])
        found.driver = found.ptx_driver if has_only_ptx else first_driver

    for capability, names in tomllib.loads(read_text(_GPU_NAMES)).get(cell.platform, {}).items():
        gpu = Arch.parse(capability).number
        is_apart = gpu == _JETSON_ORIN and Version(release or "0") < _ORIN_UNIFIED
        if is_apart and Arch(gpu) not in code.cubins:
            continue
        if any(cubin_runs_on(arch, gpu) for arch in code.cubins):
            found.gpus += names
        elif code.runs_on(gpu):
            found.ptx_gpus += names
        if code.runs_on(gpu) and not all(_has_every_kernel(file, gpu) for file in files):
            found.partial_gpus += names
    return found


def glibc_of(platforms: str) -> str | None:
    """Return the oldest glibc that a wheel's platform tags promise, if they promise one."""
    return f"2.{oldest_glibc(platforms)}" if "manylinux" in platforms else None


def serves(runs_on: RunsOn, capability: str) -> bool:
    """Return whether a wheel has code for a GPU. One with no device code serves them all."""
    code = DeviceCode(set(map(Arch.parse, runs_on.cubins)), set(map(Arch.parse, runs_on.ptx)))
    return not code.archs or code.runs_on(Arch.parse(capability).number)


def of_merged_wheel(platforms: str, builds: Sequence[RunsOn]) -> RunsOn:
    """Return where at least one of a merged wheel's builds runs."""

    def together(field: str) -> list[str]:
        return list(dict.fromkeys(item for build in builds for item in getattr(build, field)))

    gpus = together("gpus")
    whole = {name for b in builds for name in b.gpus + b.ptx_gpus if name not in b.partial_gpus}
    return RunsOn(
        glibc=glibc_of(platforms),
        driver=min((build.driver for build in builds if build.driver), default=None),
        ptx_driver=max((build.ptx_driver for build in builds if build.ptx_driver), default=None),
        cubins=sorted(together("cubins"), key=Arch.parse),
        ptx=sorted(together("ptx"), key=Arch.parse),
        gpus=gpus,
        ptx_gpus=[name for name in together("ptx_gpus") if name not in gpus],
        partial_gpus=[name for name in together("partial_gpus") if name not in whole],
    )


def describe(runs_on: RunsOn) -> str:
    """Return a text such as `glibc 2.28+, driver 580+, GPUs: T4, A100`. It may be empty."""
    parts = [f"glibc {runs_on.glibc}+"] if runs_on.glibc else []
    if runs_on.driver:
        parts.append(f"driver {runs_on.driver}+")
    if runs_on.cubins:
        parts.append(f"GPUs: {', '.join(runs_on.gpus or runs_on.cubins)}")

    sentences = [", ".join(parts)]
    if runs_on.ptx_gpus:
        driver = f"driver {runs_on.ptx_driver}+" if runs_on.ptx_driver else "its CUDA's own driver"
        sentences.append(f"through PTX, with {driver}: {', '.join(runs_on.ptx_gpus)}")
    if runs_on.partial_gpus and set(runs_on.partial_gpus) >= set(runs_on.gpus):
        sentences.append("some kernels are for only some of these")
    elif runs_on.partial_gpus:
        sentences.append(f"not every kernel on: {', '.join(runs_on.partial_gpus)}")
    return "; ".join(filter(None, sentences))


def _has_every_kernel(file: DeviceCode, gpu: int) -> bool:
    if any(ptx_runs_on(arch, gpu) for arch in file.ptx) and not _has_cubin(file.cubins, gpu):
        return True
    return all(_has_cubin(archs, gpu) for archs in file.kernels.values())


def _has_cubin(cubins: set[Arch], gpu: int) -> bool:
    return any(cubin_runs_on(arch, gpu) for arch in cubins)
