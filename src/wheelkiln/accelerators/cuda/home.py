"""The CUDA_HOME that a build sees: one folder of links to the toolkit and CUDA's libraries."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.launcher.api import Arch
from wheelkiln.runtime.base import Runtime
from wheelkiln.system.files import write_json

from .spec import ARCH_LIST_VARIABLE, DRIVER_LIBRARY, MANAGEMENT_LIBRARY
from .toolkit import Toolkit, fetch_runtime

# An image's own toolkit is visible only inside the runtime, so a shell there lists its files.
_LIST = 'for f in "$@"; do for g in "$f"/*; do if [ -e "$g" ]; then echo "$g"; fi; done; done'
_DRIVER_HEADER = re.compile(r"cuda(?:[A-Z]\w*)?\.h")
_DESCRIBE_AN_ERROR = ("cuGetErrorName", "cuGetErrorString")
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT")


class CudaHome:
    """A folder that is laid out like NVIDIA's own installation.

    nvcc takes the folder above the path that it was started by for the toolkit, and tells that to
    build tools such as CMake. So it is always started through a link in this folder.
    """

    def __init__(
        self, runtime: Runtime, toolkit: Toolkit, path: Path, cc: str, platform: str | None = None
    ) -> None:
        self.runtime = runtime
        self.platform = platform or runtime.platform
        """The platform of the libraries. The programs are the runtime's."""
        self._cc = cc
        self.toolkit = toolkit
        self.path = path
        self.library_folder = path / "lib64"
        self.driver_folder = path / "driver"
        """Holds only stubs of the libraries that a GPU's driver installs."""
        self.nvcc = path / "tools/nvcc"
        """The real nvcc. The one in `bin` may be the launcher."""
        self.target = f"targets/{'x86_64' if self.platform == 'x86_64' else 'sbsa'}-linux"
        """The subfolder in which nvcc looks for the platform's headers and libraries."""
        self._pretended_gpu = path / "pretended-gpu"
        self.real_library_folders: list[str] = []
        """The folders that the libraries' links lead to. They outlast the build."""

    def variables(self, archs: Sequence[Arch]) -> dict[str, str]:
        """Return the variables that tell build tools where CUDA is, and what to compile for."""
        return {
            # torch's builder rejects the suffix "f". The launcher sets the real targets.
            ARCH_LIST_VARIABLE: ";".join(str(arch).replace("f", "") for arch in archs),
            "CUDAARCHS": ";".join(arch.code for arch in archs),
            **dict.fromkeys(_HOME_VARIABLES, str(self.path)),
        }

    def search_variables(self) -> dict[str, str]:
        """Return variables that stand in for the system folders of a machine with a driver."""
        return {"LIBRARY_PATH": str(self.driver_folder), "CMAKE_PREFIX_PATH": str(self.path)}

    def pretend_a_gpu(self, arch: Arch, python: str) -> Path:
        """Write an `nvidia-smi` that describes a GPU of this architecture. Return its folder."""
        folder = self._pretended_gpu
        folder.mkdir(parents=True, exist_ok=True)
        script = shutil.copy(Path(__file__).with_name("scripts") / "nvidia_smi.py", folder)
        gpu = [str(Arch(arch.number)), self.toolkit.release, str(folder / "asked")]
        command = shlex.join([python, "-I", "-S", str(script), *gpu])
        (folder / "nvidia-smi").write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        (folder / "nvidia-smi").chmod(0o755)
        return folder

    @property
    def has_pretended(self) -> bool:
        """Whether a build has run the `nvidia-smi` of `pretend_a_gpu`."""
        return (self._pretended_gpu / "asked").exists()

    def has(self, name: str) -> bool:
        """Return whether a file is linked here. The link may resolve only inside the runtime."""
        return (self.path / name).is_symlink()

    def assemble(self, packages: Sequence[Path]) -> None:
        """Link the toolkit, the given packages of NVIDIA's, and the driver's stub.

        The first file of each name wins, so a later call only adds what is missing.
        """
        root, target = self.toolkit.root, self.target
        prefixes = [f"{root}/{target}", root]
        own_libraries = f"{root}/lib64"
        if self.platform != self.runtime.platform:
            own_libraries = str(fetch_runtime(self.runtime, self.toolkit.release, self.platform))
        libraries = [f"{prefixes[0]}/lib", own_libraries, *(f"{p}/lib" for p in packages)]
        for name in ("bin", "tools", "include", "lib64/stubs", target):
            (self.path / name).mkdir(parents=True, exist_ok=True)
        for program in self._list([f"{root}/bin"]):
            _link(self.path / "bin" / program.name, program)
            _link(self.path / "tools" / program.name, program)
        for header in self._list([f"{prefix}/include" for prefix in (*prefixes, *packages)]):
            _link(self.path / "include" / header.name, header)
        for library in self._list([*libraries, *(f"{folder}/stubs" for folder in libraries)]):
            self._link_library(library)
        _link(self.path / "lib", "lib64")
        _link(self.path / "nvvm", f"{root}/nvvm")
        # With this folder, conda-forge's nvcc looks for its programs there too.
        self._link_folders(target, "include", "lib", "bin", "nvvm")
        if self.has("include/cupti.h"):
            self._link_folders("extras/CUPTI", "include", "lib64")
        write_json(self.path / "version.json", {"cuda": {"version": self.toolkit.version}})
        if not self.driver_folder.exists():
            self._make_driver_stub()
        management_stub = self.library_folder / "stubs/libnvidia-ml.so"
        if management_stub.is_symlink():
            _link(self.driver_folder / management_stub.name, management_stub)
            _link(self.driver_folder / MANAGEMENT_LIBRARY, management_stub)

    def _link_folders(self, place: str, *names: str) -> None:
        """Show top-level folders in a second place, where NVIDIA's installer puts their files."""
        (self.path / place).mkdir(parents=True, exist_ok=True)
        for name in names:
            _link(self.path / place / name, f"../../{name}")

    def _list(self, folders: list[str]) -> list[Path]:
        """Return the files in each of the folders that exist in the runtime."""
        listing = self.runtime.work / "tmp/listing"
        script = f"{_LIST} > {shlex.quote(str(listing))}"
        self.runtime.run(["sh", "-c", script, "sh", *folders], "listing the CUDA toolkit")
        return [Path(line) for line in listing.read_text(encoding="utf-8").splitlines()]

    def _link_library(self, library: Path) -> None:
        is_stub = library.parent.name == "stubs"
        folder = self.library_folder / "stubs" if is_stub else self.library_folder
        _link(folder / library.name, library)
        if not is_stub and str(library.parent) not in self.real_library_folders:
            self.real_library_folders.append(str(library.parent))
        # NVIDIA's packages lack the unversioned names that the linker looks for.
        if ".so." in library.name:
            _link(folder / (library.name.partition(".so.")[0] + ".so"), library)

    def _make_driver_stub(self) -> None:
        """Build a libcuda to link and import against without a driver. Its calls fail."""
        runtime = self.runtime
        header, include = runtime.work / "tmp/driver.h", self.path / "include"
        # The driver's API is in cuda.h, and in cudaGL.h, cudaProfiler.h and the like.
        parts = [include / name for name in os.listdir(include) if _DRIVER_HEADER.fullmatch(name)]
        join = ["sh", "-c", 'out=$1; shift; cat "$@" > "$out"', "sh", str(header)]
        runtime.run([*join, *parts], "reading the driver's headers")
        names = set(re.findall(r"\bcu[A-Z]\w+", header.read_text("latin-1")))
        # 34 is CUDA_ERROR_STUB_LIBRARY. Aliases compile at once; thousands of functions would not.
        lines = ["int stub(void) { return 34; }"] + [
            f'int {name}(void) __attribute__((alias("stub")));'
            for name in sorted({name + end for name in names for end in ("", "_ptds", "_ptsz")})
            if name not in _DESCRIBE_AN_ERROR
        ]
        # Callers print this text without asking whether they got one.
        for name in _DESCRIBE_AN_ERROR:
            lines.append(f'int {name}(int e, const char **text) {{ *text = "no GPU"; return 0; }}')
        source, stub = runtime.work / "tmp/driver.c", self.driver_folder / DRIVER_LIBRARY
        source.write_text("\n".join(lines), encoding="utf-8")
        self.driver_folder.mkdir()
        flags = ["-x", "c", "-shared", "-fPIC", f"-Wl,-soname,{DRIVER_LIBRARY}"]
        runtime.run([self._cc, *flags, source, "-o", stub], "making a stub of libcuda")
        for folder in (self.driver_folder, self.library_folder, self.library_folder / "stubs"):
            _link(folder / "libcuda.so", stub)


def _link(link: Path, target: str | Path) -> None:
    if not link.is_symlink() and not link.exists():
        link.symlink_to(target)
