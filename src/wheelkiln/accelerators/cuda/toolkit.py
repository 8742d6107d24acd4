"""Finds a cell's CUDA toolkit, or fetches one."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime
from wheelkiln.system import process
from wheelkiln.toolchain.conda import conda_prefix, conda_subdir

# Raise it when a fetched toolkit gains a part.
_REVISION = 2


class Toolkit(NamedTuple):
    """An installed CUDA toolkit, with nvcc's full version."""

    root: str
    version: str

    @property
    def nvcc(self) -> str:
        """The path of nvcc."""
        return f"{self.root}/bin/nvcc"

    @property
    def release(self) -> str:
        """The major and minor version, such as "13.0"."""
        return self.version.rpartition(".")[0]

    @property
    def may_compress_for_size(self) -> bool:
        """Whether every driver that runs this toolkit's code reads `--compress-mode=size`.

        CUDA 12.8 has the option too, but its code also runs on drivers that can't read the result.
        """
        return int(self.version.partition(".")[0]) >= 13


def find_toolkit(
    runtime: Runtime, cuda: str, env: Mapping[str, str], installed: Sequence[str] = ()
) -> Toolkit:
    """Return a toolkit of the release `cuda`, and fetch one if none is installed.

    A CUDA_HOME in `env` must have that release. A folder in `installed` is used only if it has.
    """
    if named := env.get("CUDA_HOME"):
        toolkit = describe_toolkit(runtime, named)
        if not toolkit or toolkit.release != cuda:
            found = f"nvcc {toolkit.release}" if toolkit else "no bin/nvcc that runs"
            raise WheelkilnError(
                f"env.CUDA_HOME is {named}, which has {found}, but this cell is "
                f"built for CUDA {cuda}. Remove CUDA_HOME, and the right nvcc is fetched."
            )
        return toolkit
    major = int(cuda.partition(".")[0])
    if runtime.is_container or major < 12:
        installed = [*installed, f"/usr/local/cuda-{cuda}", "/usr/local/cuda"]
    for root in installed:
        toolkit = describe_toolkit(runtime, root)
        if toolkit and toolkit.release == cuda and runtime.which(f"{root}/bin/cuobjdump"):
            return toolkit
    if major < 12:
        raise WheelkilnError(
            f"nvcc {cuda} can't be fetched: neither PyPI nor conda-forge has one before CUDA 12. "
            "Use --runtime container, or set the wheel's env.CUDA_HOME to an installed toolkit."
        )
    fetched = _from_pypi(runtime, cuda) if major >= 13 else _from_conda_forge(runtime, cuda)
    toolkit = describe_toolkit(runtime, str(fetched))
    if not toolkit or toolkit.release != cuda:
        raise WheelkilnError(f"{fetched} holds no working nvcc {cuda}. Run `invoke cache --clear`.")
    return toolkit


def installed_toolkits(runtime: Runtime, env: Mapping[str, str]) -> list[str]:
    """Return the folders that may hold a toolkit of the user's, the most explicit first."""
    nvcc = runtime.which("nvcc")
    roots = [env.get("CUDA_HOME"), nvcc and os.path.dirname(os.path.dirname(nvcc))]
    # A distribution's nvcc is spread over /usr, which is no CUDA_HOME.
    return [root for root in (*roots, "/usr/local/cuda") if root and root != "/usr"]


def describe_toolkit(runtime: Runtime, root: str) -> Toolkit | None:
    """Return the toolkit in a folder, or None if the folder has no nvcc that runs."""
    answer = runtime.ask([f"{root}/bin/nvcc", "--version"]) or ""
    match = re.search(r"release \d+\.\d+, V(\d+\.\d+\.\d+)", answer)
    return Toolkit(root.rstrip("/"), match[1]) if match else None


def fetch_runtime(runtime: Runtime, cuda: str, platform: str) -> Path:
    """Return a folder with another platform's libcudart, for CUDA 13 or later."""

    def fetch(folder: Path) -> None:
        requirements = [f"cuda-toolkit[cudart]=={cuda}.*"]
        install_from_pypi(runtime, requirements, folder, f"CUDA {cuda} for {platform}", platform)

    folder = runtime.cache.toolchains / f"cuda-{cuda}-cudart-{platform}"
    return next(runtime.cache.made_once(folder, fetch).glob("nvidia/cu*/lib"))


def install_from_pypi(
    runtime: Runtime, requirements: list[str], folder: Path, what: str, platform: str
) -> None:
    """Unpack NVIDIA's packages for a platform into a folder."""
    import uv

    target = ["--target", str(folder), "--python", sys.executable]
    target += ["--python-platform", f"{platform}-manylinux_2_28"]
    argv = [uv.find_uv_bin(), "pip", "install", *runtime.indexes.arguments, *target, *requirements]
    process.run(argv, runtime.log, f"fetching {what}", env=runtime.env | runtime.indexes.env())


def _from_pypi(runtime: Runtime, cuda: str) -> Path:
    def fetch(folder: Path) -> None:
        requirements = [
            f"cuda-toolkit[nvcc,cccl,cudart,crt,nvvm,profiler]=={cuda}.*",
            "nvidia-cuda-cuobjdump",
        ]
        install_from_pypi(runtime, requirements, folder, f"nvcc {cuda}", runtime.platform)
        # nvcc links from lib64, and the linker looks for unversioned names.
        toolkit = next(folder.glob("nvidia/cu*/bin/nvcc")).parents[1]
        (toolkit / "lib64").symlink_to("lib")
        unversioned = toolkit / "lib/libcudart.so"
        if not unversioned.exists():
            unversioned.symlink_to(next(toolkit.glob("lib/libcudart.so.*")).name)

    folder = runtime.cache.toolchains / f"cuda-{cuda}-r{_REVISION}-{runtime.platform}"
    return runtime.cache.made_once(folder, fetch) / "nvidia" / f"cu{cuda.partition('.')[0]}"


def _from_conda_forge(runtime: Runtime, cuda: str) -> Path:
    parts = ["cuda-nvcc-tools", f"cuda-nvcc-dev_{conda_subdir(runtime)}", "cuda-cudart-dev"]
    parts += ["cuda-cuobjdump", "cuda-profiler-api"]
    return conda_prefix(runtime, f"cuda-{cuda}-r{_REVISION}", [f"cuda-version {cuda}.*", *parts])
