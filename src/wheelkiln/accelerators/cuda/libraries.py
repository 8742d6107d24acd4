"""CUDA's libraries: their files, their packages, and how a build shows that it uses one."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import ConfigError, suggest

from .spec import PROVIDED_LIBRARIES, SOURCE_SUFFIXES

_BUILD_FILE = re.compile(
    r"CMakeLists\.txt|.*\.cmake|meson\.build|Makefile|.*\.mk|setup\.(?:py|cfg)|pyproject\.toml"
)
_INCLUDE = re.compile(rb"""(?:#\s*include|extern from)\s*[<"']([\w/]+)\.h""")
# How compilers, linkers, CMake and Meson say that a header or a library is missing.
_MISSING = re.compile(
    r"""([\w/]+)\.h(?:pp)?: No such file|cannot find -l(\w+)|CUDA::(\w+)|Could NOT find (\w+)"""
    r"""|library '(\w+)' not found"""
)


class Library(NamedTuple):
    """One of NVIDIA's libraries."""

    name: str
    """In `cuda-libraries`, and the extra of the `cuda-toolkit` package that installs it."""
    stem: str
    """A pattern for how the names of its headers and its library files start."""
    marker: str
    """A file of CUDA_HOME that shows that it is there."""
    package_stem: str
    """Its package's name on PyPI, less `nvidia-` and the suffix for the CUDA version."""
    in_toolkit: bool = True
    """False for a library that NVIDIA releases apart from the toolkit."""
    comes_with_frameworks: bool = True
    """Whether a framework that loads CUDA requires its package too."""

    @property
    def static_name(self) -> str:
        """The name that a linker knows its static library by."""
        return f"{self.name}_static"

    def package(self, cuda: str) -> str:
        """Return its package's name on PyPI."""
        suffix = "" if self._shares_a_folder(cuda) else f"-cu{cuda.partition('.')[0]}"
        return f"nvidia-{self.package_stem}{suffix}"

    def folders(self, cuda: str) -> list[str]:
        """Return where the releases of that package put the library, below site-packages."""
        major = int(cuda.partition(".")[0])
        shared, own = f"nvidia/cu{major}/lib", f"nvidia/{self.package_stem.replace('-', '_')}/lib"
        if self._shares_a_folder(cuda):
            return [shared]
        # These move to the shared folder one by one, as nvidia-cusparselt-cu13 did in 0.9.0.
        return [own, shared] if major >= 13 else [own]

    def _shares_a_folder(self, cuda: str) -> bool:
        return self.in_toolkit and int(cuda.partition(".")[0]) >= 13


_UNUSUAL = {"comes_with_frameworks": False}
_SEPARATE = {"in_toolkit": False}
# The first match counts, so cusparseLt comes before cusparse.
_ALL = (
    Library("cudnn", "cudnn", "include/cudnn.h", "cudnn", **_SEPARATE),
    Library("nccl", "nccl", "include/nccl.h", "nccl", **_SEPARATE),
    Library("cusparselt", "cusparseLt", "include/cusparseLt.h", "cusparselt", **_SEPARATE),
    Library("nvshmem", "nvshmem", "include/nvshmem.h", "nvshmem", **_SEPARATE),
    Library("cudart", "cudart", "include/cuda_runtime.h", "cuda-runtime"),
    Library("cublas", "cublas|nvblas", "include/cublas_v2.h", "cublas"),
    Library("cufft", "cufft", "include/cufft.h", "cufft"),
    Library("cufile", "cufile", "include/cufile.h", "cufile"),
    Library("cupti", "cupti", "include/cupti.h", "cuda-cupti"),
    Library("curand", "curand", "include/curand.h", "curand"),
    Library("cusolver", "cusolver", "include/cusolverDn.h", "cusolver"),
    Library("cusparse", "cusparse", "include/cusparse.h", "cusparse"),
    Library("nvjitlink", "nvJitLink", "include/nvJitLink.h", "nvjitlink"),
    Library("nvrtc", "nvrtc", "include/nvrtc.h", "cuda-nvrtc"),
    Library("nvtx", "nvtx3|nvToolsExt", "include/nvtx3", "nvtx"),
    Library("culibos", "culibos", "lib/libculibos.a", "cuda-culibos", **_UNUSUAL),
    Library("npp", r"npp(?:[cis]|\b)", "include/npp.h", "npp", **_UNUSUAL),
    Library("nvfatbin", "nvfatbin", "include/nvFatbin.h", "nvfatbin", **_UNUSUAL),
    Library("nvjpeg", "nvjpeg", "include/nvjpeg.h", "nvjpeg", **_UNUSUAL),
    Library("nvml", "nvml", "include/nvml.h", "nvml-dev", **_UNUSUAL),
    Library("nvptxcompiler", "nvPTXCompiler", "include/nvPTXCompiler.h", "nvptxcompiler"),
)
LIBRARIES = {library.name: library for library in _ALL}


def check_library_names(names: Iterable[str], where: str) -> None:
    """Refuse a name in `cuda-libraries` that is no library."""
    for name in names:
        if name not in LIBRARIES:
            raise ConfigError(f"{where}: no library is named {name!r}. {suggest(name, LIBRARIES)}")


def library_of_file(name: str) -> Library | None:
    """Return the library that a shared object with this name belongs to, if it is CUDA's."""
    is_cudas = any(fnmatch(name, pattern) for pattern in PROVIDED_LIBRARIES)
    return _library_of(name) if is_cudas else None


def _library_of(name: str) -> Library | None:
    """Return the library that a header, a library's name or a CMake target belongs to."""
    plain = re.sub(r"^(?:lib|-l)", "", name)
    return next((known for known in _ALL if re.match(known.stem, plain, re.IGNORECASE)), None)


def libraries_named_in(folder: Path) -> list[Library]:
    """Return the toolkit's libraries that a source includes, or that its build files name."""
    names: set[bytes] = set()
    for parent, folders, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in folders
        folders[:] = [] if is_environment else [f for f in folders if not f.startswith(".")]
        for file in (Path(parent, name) for name in files):
            if file.suffix in SOURCE_SUFFIXES and file.is_file():
                names.update(_INCLUDE.findall(file.read_bytes()))
            elif _BUILD_FILE.fullmatch(file.name) and file.is_file():
                names.update(re.findall(rb"-l\w+|\w+", re.sub(rb"#.*", b"", file.read_bytes())))
    return [library for library in _libraries(map(bytes.decode, names)) if library.in_toolkit]


def libraries_missed_in(errors: str) -> list[Library]:
    """Return the libraries that a failed build's errors say are missing."""
    return _libraries(name for match in _MISSING.findall(errors) for name in match if name)


def _libraries(names: Iterable[str]) -> list[Library]:
    found = set(map(_library_of, names))
    return [library for library in _ALL if library in found]
