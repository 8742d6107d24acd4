"""torch as a framework: its versions, libraries and build variables."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from wheelkiln.config.compat import CompatTable
from wheelkiln.config.schema import Config
from wheelkiln.frameworks.base import FoundPackage, Framework, FrameworkRelease, InstalledFramework
from wheelkiln.model.cell import CPU, Cell

from .releases import install_torch, nightly_index, pytorch_index, read_version_file

if TYPE_CHECKING:
    from wheelkiln.toolchain.venv import Environment

_FOLDER = Path(__file__).parent
_LIBRARY_NAMES = """
    torch torch_cpu torch_cuda torch_cuda_* torch_python torch_global_deps torch_nvshmem c10 c10_*
    caffe2_nvrtc shm
"""
_FIRST_WITH_CXX20 = (2, 13)
# https://github.com/pytorch/pytorch/pull/143423
_FIRST_WITH_ONE_ABI = (2, 7)
# Earlier versions' aarch64 wheels on PyPI are for the CPU.
_FIRST_WITH_CUDA_ON_ARM = (2, 11)


# An entry of torch's compat.toml. A docstring would end up in the JSON schema.
class TorchRelease(FrameworkRelease, kw_only=True):
    cxx_standard: int = 20
    pypi_cuda: str | None = None
    """The CUDA that this version's x86_64 wheel on PyPI is built for."""
    not_on_pypi: list[str] | None = None
    """The Pythons that only PyTorch's own index has wheels for."""
    released: bool = True


COMPAT = CompatTable("torch", TorchRelease, _FOLDER / "compat.toml")


class Torch(Framework):
    """Builds extensions against PyTorch."""

    name = display_name = short_name = "torch"
    example_version = "2.14.1"
    version_pattern = r"(\d+\.\d+(?:\.\d+(?:(?:a|b|rc|\.dev|\.post)\d+)?)?)"
    provided_libraries = tuple(f"lib{library}.so*" for library in _LIBRARY_NAMES.split())
    # Two OpenMP runtimes in one process would each start a full set of threads.
    loaded_libraries = ("libgomp.so*",)
    library_folders = ("torch/lib",)
    loads_cuda_runtime = True
    # Without ninja, torch compiles one file at a time.
    build_helpers = ("ninja",)
    # Most setup.py files import torch without declaring it.
    used_when_installed = True
    other_headers = ("ATen", "c10")
    version_file = "version.py"
    probe = _FOLDER / "scripts/probe.py"
    startup_script = _FOLDER / "scripts/startup.py"
    cuda_script = _FOLDER / "scripts/installed_cuda.py"
    stable_symbols = r"^(?:aoti_)?torch_"
    # Mangled names in its C++ namespaces, or with arguments from them, and its Python bindings.
    unstable_symbols = r"^_Z.*N[KVRO]*(?:2at|3c10|4c10d|5torch|6caffe2)|^(?:_Z\d+)?THC?P"

    @cached_property
    def compat(self) -> CompatTable[TorchRelease]:
        return COMPAT

    def cxx_standard(self, minor: str, config: Config) -> int:
        if release := COMPAT.get(config, minor):
            return release.cxx_standard
        return 20 if _numbers(minor) >= _FIRST_WITH_CXX20 else 17

    def default_cudas(self, config: Config) -> dict[str, str]:
        entries = COMPAT.entries(config).items()
        return {minor: r.pypi_cuda for minor, r in entries if r.pypi_cuda and r.released}

    def pypi_cuda(self, cell: Cell, config: Config) -> str | None:
        assert cell.framework
        release = COMPAT.get(config, cell.framework.minor)
        if cell.platform == "aarch64" and _numbers(cell.framework.minor) < _FIRST_WITH_CUDA_ON_ARM:
            return CPU
        return release.pypi_cuda if release else None

    def newest_gcc(self, minor: str, cuda: str) -> int | None:
        # https://github.com/pytorch/pytorch/pull/173366
        return 13 if minor in ("2.10", "2.11") and cuda in ("12.8", "12.9") else None

    def has_two_cxx_abis(self, minor: str) -> bool:
        return _numbers(minor) < _FIRST_WITH_ONE_ABI

    def cuda_in_label(self, label: str) -> str | None:
        match = re.fullmatch(r"cu(\d\d)(\d)", label)
        return f"{match[1]}.{match[2]}" if match else None

    def install(self, environment: "Environment", cell: Cell, config: Config) -> None:
        assert cell.framework
        release = COMPAT.get(config, cell.framework.minor)
        pypi_cuda = self.pypi_cuda(cell, config)
        if release and cell.python in (release.not_on_pypi or ()):
            cell = cell if cell.cuda or cell.is_cpu else cell._replace(cuda=release.pypi_cuda)
            pypi_cuda = None
        install_torch(environment, cell, pypi_cuda, _mirror(config))

    def install_settings(self, config: Config) -> object:
        return config.torch_index

    def read_installed(self, found: FoundPackage) -> InstalledFramework:
        values = read_version_file(found.version_text)
        version = found.version or values.get("__version__", "0")
        return InstalledFramework(
            self.name, version, found.site, values.get("cuda"), values.get("git_version")
        )

    def launcher_variables(self, *, has_cuda: bool) -> dict[str, str]:
        # Otherwise torch puts ccache or sccache in front of the launcher.
        variables = {"TORCH_NO_COMPILER_WRAPPER": "1"}
        return variables | {"PYTORCH_NVCC": "nvcc"} if has_cuda else variables

    def audit_stable_abi(self, binary: Path, minor: str) -> str | None:
        from .audit import stable_abi_problem

        return stable_abi_problem(binary, minor)

    def release_index(self, cuda: str, config: Config, *, nightly: bool = False) -> str:
        index = pytorch_index(cuda, _mirror(config))
        return nightly_index(index) if nightly else index

    def package_index(self, cuda: str) -> str:
        return pytorch_index(cuda)


def _numbers(minor: str) -> tuple[int, ...]:
    return tuple(map(int, minor.split(".")))


def _mirror(config: Config) -> str:
    """Return the user's mirror of PyTorch's index, or an empty string."""
    return os.environ.get("WHEELKILN_TORCH_INDEX") or config.torch_index
