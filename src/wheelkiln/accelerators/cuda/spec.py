"""What planning knows about CUDA: its releases, architectures, images and libraries."""

import re
from pathlib import Path

from wheelkiln.config.compat import CompatTable
from wheelkiln.config.schema import Config, Table
from wheelkiln.errors import ConfigError
from wheelkiln.launcher.api import Arch
from wheelkiln.model.cell import this_platform

VERSION_PATTERN = r"(\d\d\.\d)(?:\.\d+)?"
KERNEL_SUFFIXES = (".cu",)
HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".pxd")
SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".pyx", *KERNEL_SUFFIXES, *HEADER_SUFFIXES)
"""Those of C, C++, CUDA and Cython."""
DRIVER_LIBRARY = "libcuda.so.1"
MANAGEMENT_LIBRARY = "libnvidia-ml.so.1"
"""NVML, which the driver installs too."""
DRIVER_LIBRARIES = (DRIVER_LIBRARY, MANAGEMENT_LIBRARY)
DRIVER_SCRIPT = Path(__file__).parent / "scripts/driver.py"
"""Part of a merged wheel's selector. It defines `Driver`."""
DEVICE_CODE_SECTION = ".nv_fatbin"
PACKAGE_FOLDERS = "nvidia/*/"
"""Where NVIDIA's packages on PyPI put their headers and libraries, below site-packages."""
ARCH_LIST_VARIABLE = "TORCH_CUDA_ARCH_LIST"
"""Builds read their architectures from it, whether or not they use torch."""

_LIBRARY_NAMES = """
    cuda cudart cublas cublasLt cudnn cudnn_* cufft cufftw cufile cufile_* cupti curand cusolver
    cusolverMg cusparse cusparseLt nccl nvJitLink nvrtc nvrtc-builtins nvshmem_* nvToolsExt
    nvtx3interop nvidia-* nvjpeg npp* nvfatbin nvblas
"""
PROVIDED_LIBRARIES = tuple(f"lib{name}.so*" for name in _LIBRARY_NAMES.split())
"""The driver and NVIDIA's packages bring these, so a wheel must not bundle them."""

# From each CUDA on, what any release of torch has device code for: on x86_64, and on aarch64. They
# don't vary with torch's version, so that its versions can share their kernels. See
# PYTORCH_RELEASES_CODE_CC in https://github.com/pytorch/pytorch/blob/main/torch/cuda/__init__.py
_DEFAULT_ARCHS = {
    (13, 0): ("7.5 8.0 8.6 9.0 10.0 12.0+PTX", "8.0 9.0 10.0 11.0 12.0+PTX"),
    (12, 8): ("7.0 7.5 8.0 8.6 9.0 10.0 12.0+PTX", "8.0 9.0 10.0 12.0+PTX"),
    (12, 0): ("5.0 6.0 7.0 7.5 8.0 8.6 9.0+PTX", "8.0 9.0+PTX"),
    (0, 0): ("3.7 5.0 6.0 7.0 7.5 8.0 8.6 9.0+PTX", "8.0 9.0+PTX"),
}


class CudaRelease(Table):
    """An entry of compat.toml."""

    driver: int | None = None
    max_gcc: int | None = None
    archs: str = ""


COMPAT = CompatTable("cuda", CudaRelease, Path(__file__).with_name("compat.toml"))


def release_of(cuda: str | None, config: Config) -> CudaRelease:
    """Return what is known about a release. With no data, nothing is ruled out."""
    return (cuda and COMPAT.get(config, cuda)) or CudaRelease()


def exists(cuda: str, config: Config) -> bool:
    """Return False for a version that lies in a gap between known releases, such as 12.7."""
    known = COMPAT.versions(config)
    return cuda in known or not min(known) < cuda < max(known)


def builder_image(cuda: str, platform: str) -> str:
    """Return the image that a cell with CUDA is built in, unless it names one."""
    family = "manylinux2_28" if platform == "x86_64" else "manylinuxaarch64"
    return f"docker.io/pytorch/{family}-builder:cuda{cuda}"


def read_archs(texts: list[str], where: str) -> list[Arch]:
    """Parse a list of architectures, and return them sorted and without repeats."""
    # One string may hold several, as TORCH_CUDA_ARCH_LIST does.
    archs: dict[str, Arch] = {}
    for text in re.findall(r"[^;,\s]+", " ".join(texts)):
        try:
            arch = Arch.parse(text)
        except ValueError:
            raise ConfigError(
                f"{where}: {text!r} is not a GPU architecture. Write '8.0', '9.0a' or '9.0+PTX'."
            ) from None
        archs[arch.code] = max(arch, archs.get(arch.code, arch))
    if not archs:
        raise ConfigError(f"{where} is empty. List an architecture such as '8.0', or remove it.")
    return sorted(archs.values())


def default_archs(cuda: str, platform: str | None = None) -> list[Arch]:
    """Return the architectures to build for when none are named, by default on this platform."""
    release = tuple(map(int, cuda.split(".")))
    x86_64, aarch64 = next(lists for first, lists in _DEFAULT_ARCHS.items() if first <= release)
    listed = aarch64 if (platform or this_platform()) == "aarch64" else x86_64
    return list(map(Arch.parse, listed.split()))


def check_archs(archs: list[Arch], cuda: str | None, config: Config, where: str) -> None:
    """Refuse an architecture that this CUDA release can't compile for."""
    known = release_of(cuda, config).archs.split()
    for arch in archs:
        if known and arch.code not in known:
            plain = [Arch.parse(code) for code in known if code.isdigit()]
            raise ConfigError(
                f"{where}: CUDA {cuda} can't compile for {arch} (sm_{arch.code}). It supports "
                f"sm_{plain[0].code} to sm_{plain[-1].code}: {', '.join(map(str, plain))}. Remove "
                "it, or give this CUDA version its own archs in the matrix's include."
            )
