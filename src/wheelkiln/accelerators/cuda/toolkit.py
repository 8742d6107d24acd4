"""A cell's CUDA toolkit, and the CUDA_HOME that its build sees."""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import WheelkilnError
from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime
from wheelkiln.system import process
from wheelkiln.system.files import read_text
from wheelkiln.toolchain.conda import conda_prefix, conda_subdir

from .spec import ARCH_LIST_VARIABLE

# An image's own toolkit is visible only inside the runtime, so a shell there lists its files.
_LIST = 'for f in "$@"; do for g in "$f"/*; do if [ -e "$g" ]; then echo "$g"; fi; done; done'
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
    def library_path(self) -> str:
        """The toolkit's library folders, as a value for LD_LIBRARY_PATH."""
        return f"{self.root}/lib64:{self.root}/lib"

    @property
    def compilers(self) -> dict[str, str]:
        """The programs that the launcher stands in for, by name."""
        return {"nvcc": self.nvcc}

    @property
    def release(self) -> str:
        """The major and minor version, such as "13.0"."""
        return self.version.rpartition(".")[0]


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


def default_variables() -> dict[str, str]:
    """Return variables for a build with CUDA, which the user's `env` may override."""
    return {"FORCE_CUDA": "1"}


def toolkit_variables(home: Path, archs: Sequence[Arch]) -> dict[str, str]:
    """Return the variables that tell build tools where CUDA is, and what to compile for."""
    return {
        ARCH_LIST_VARIABLE: ";".join(map(str, archs)),
        "CUDAARCHS": ";".join(arch.code for arch in archs),
        **dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDAToolkit_ROOT"), str(home)),
    }


def describe_toolkit(runtime: Runtime, root: str) -> Toolkit | None:
    """Return the toolkit in a folder, or None if the folder has no nvcc that runs."""
    answer = runtime.ask([f"{root}/bin/nvcc", "--version"]) or ""
    match = re.search(r"release \d+\.\d+, V(\d+\.\d+\.\d+)", answer)
    return Toolkit(root.rstrip("/"), match[1]) if match else None


def _from_pypi(runtime: Runtime, cuda: str) -> Path:
    def fetch(folder: Path) -> None:
        import uv

        requirements = [
            f"cuda-toolkit[nvcc,cccl,cudart,crt,nvvm,profiler]=={cuda}.*",
            "nvidia-cuda-cuobjdump",
        ]
        target = ["--target", str(folder), "--python", sys.executable]
        target += ["--python-platform", f"{runtime.platform}-manylinux_2_28"]
        argv = [
            uv.find_uv_bin(),
            "pip",
            "install",
            *runtime.indexes.arguments,
            *target,
            *requirements,
        ]
        process.run(argv, runtime.log, f"fetching nvcc {cuda}", env=runtime.env)
        # nvcc links from lib64, and the linker looks for unversioned names.
        toolkit = next(folder.glob("nvidia/cu*/bin/nvcc")).parents[1]
        (toolkit / "lib64").symlink_to("lib")
        for library in toolkit.glob("lib/libcudart.so.*"):
            _link(toolkit / "lib/libcudart.so", library.name)

    folder = runtime.cache.toolchains / f"cuda-{cuda}-r{_REVISION}-{runtime.platform}"
    return runtime.cache.made_once(folder, fetch) / "nvidia" / f"cu{cuda.partition('.')[0]}"


def _from_conda_forge(runtime: Runtime, cuda: str) -> Path:
    parts = ["cuda-nvcc-tools", f"cuda-nvcc-dev_{conda_subdir(runtime)}", "cuda-cudart-dev"]
    parts += ["cuda-cuobjdump", "cuda-profiler-api"]
    return conda_prefix(runtime, f"cuda-{cuda}-r{_REVISION}", [f"cuda-version {cuda}.*", *parts])


def assemble_home(
    runtime: Runtime, toolkit: Toolkit, packages: Sequence[Path], home: Path, cc: str
) -> None:
    """Link the toolkit and the environment's CUDA libraries into one classic CUDA_HOME.

    torch's headers need cuBLAS's and cuSPARSE's, and torch has installed just the right ones.
    """
    root = toolkit.root
    target = f"{root}/targets/{'x86_64' if runtime.platform == 'x86_64' else 'sbsa'}-linux"
    sources = {
        "bin": [f"{root}/bin"],
        "include": [f"{target}/include", f"{root}/include", *(f"{p}/include" for p in packages)],
        "lib64": [f"{target}/lib", f"{root}/lib64", *(f"{p}/lib" for p in packages)],
    }
    listing = runtime.work / "tmp/listing"
    for name, folders in sources.items():
        (home / name).mkdir(parents=True, exist_ok=True)
        script = f"{_LIST} > {shlex.quote(str(listing))}"
        runtime.run(["sh", "-c", script, "sh", *folders], "listing the CUDA toolkit")
        for file in map(Path, listing.read_text(encoding="utf-8").splitlines()):
            _link(home / name / file.name, str(file))
            if name == "lib64" and ".so." in file.name:
                _link(home / name / (file.name.partition(".so.")[0] + ".so"), str(file))
    _link(home / "lib", "lib64")
    _link(home / "nvvm", f"{root}/nvvm")
    if not driver_stub_folder(home).exists():
        _make_driver_stub(runtime, home, cc)


def driver_stub_folder(home: Path) -> Path:
    return home / "driver"


def _make_driver_stub(runtime: Runtime, home: Path, cc: str) -> None:
    """Build a libcuda to link and import against without a driver. All its calls fail."""
    header = runtime.work / "tmp/cuda.h"
    runtime.run(["cp", home / "include/cuda.h", header], "reading cuda.h")
    names = set(re.findall(r"\bcu[A-Z]\w+", read_text(header)))
    folder = driver_stub_folder(home)
    folder.mkdir(exist_ok=True)
    # 34 is CUDA_ERROR_STUB_LIBRARY. Aliases compile at once; thousands of functions would not.
    lines = ["int stub(void) { return 34; }"] + [
        f'int {name}(void) __attribute__((alias("stub")));'
        for name in sorted({name + suffix for name in names for suffix in ("", "_ptds", "_ptsz")})
    ]
    source = runtime.work / "tmp/driver.c"
    source.write_text("\n".join(lines), encoding="utf-8")
    flags = ["-x", "c", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    runtime.run([cc, *flags, source, "-o", folder / "libcuda.so.1"], "making a stub of libcuda")
    _link(home / "lib64/libcuda.so", str(folder / "libcuda.so.1"))


def _link(link: Path, target: str) -> None:
    if not link.is_symlink() and not link.exists():
        link.symlink_to(target)
