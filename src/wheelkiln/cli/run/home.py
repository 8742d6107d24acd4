"""The CUDA_HOME of `wheelkiln run`, whose compilers start the launcher.

Build tools record the paths of their compilers and headers, and build again when those change. So
this folder has the same path in every run, and its compilers also work after the run, uncached.
"""

import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.environments.installation import Installation
from wheelkiln.launcher.api import NESTED_VARIABLE, Settings
from wheelkiln.steps.toolchain import Toolchain
from wheelkiln.system.hashing import make_key
from wheelkiln.toolchain.shims import launcher_command, write_script

from .toolchain import compilers_by_name, find_compiler

LAUNCHERS_VARIABLE = "WHEELKILN_LAUNCHERS"
# Raise it when the folder's layout changes.
_REVISION = 2
# How the names of the toolkit's own programs start. A conda environment has Python beside them.
_CUDA_PROGRAMS = (
    *("nvcc", "__nvcc", "nvlink", "nvdisasm", "nvprune", "cuda", "cuobjdump", "cu++filt", "crt"),
    *("ptxas", "fatbinary", "bin2c", "compute-sanitizer", "ncu", "nsys", "tileiras"),
)


class Shim(NamedTuple):
    """A script in CUDA_HOME that takes a compiler's place."""

    place: str
    """Its path below CUDA_HOME."""
    tool: str
    program: str


class RunHome:
    """A lasting CUDA_HOME for one toolkit, one set of compilers and one environment's libraries."""

    def __init__(self, toolchain: Toolchain, installation: Installation) -> None:
        assert toolchain.gcc and toolchain.cuda_home
        self._runtime = runtime = toolchain.runtime
        self._packages = list(map(Path, installation.cuda_packages))
        self._by_name = compilers_by_name(toolchain.gcc, runtime.platform)
        self._by_variable = _compilers_in_variables(self._by_name)

        toolkit = toolchain.cuda_home.toolkit
        folders = [Path(toolkit.root), *self._packages]
        files = sorted(str(file) for folder in folders for file in folder.glob("[il]*/*"))
        key = make_key(_REVISION, toolkit, self._by_name, self._by_variable, files)
        path = runtime.cache.toolchains / f"run-{key[:16]}"
        self.cuda = CudaHome(runtime, toolkit, path, toolchain.gcc.cc)
        self.runtime_folder = path / "cudart"
        """Holds only libcudart. The toolkit's own folder may have a libstdc++ too."""
        runtime.cache.made_once(path, self._fill)

    @property
    def _shims(self) -> list[Shim]:
        shims = [Shim("bin/nvcc", "nvcc", str(self.cuda.nvcc))]
        for name, program in self._by_name.items():
            shims.append(Shim(f"bin/{name}", "c++" if name.endswith("++") else "cc", program))
        return [*shims, *self._by_variable.values()]

    def _fill(self, path: Path) -> None:
        self.cuda.assemble(self._packages)
        for program in (path / "bin").iterdir():
            if not program.name.startswith(_CUDA_PROGRAMS):
                program.unlink()
        self.runtime_folder.mkdir()
        for library in self.cuda.library_folder.glob("libcudart.so.*"):
            (self.runtime_folder / library.name).symlink_to(library)

        for shim in self._shims:
            launcher = f'"${LAUNCHERS_VARIABLE}"/{shlex.quote(f"{path.name}/{shim.place}")}'
            lines = [
                f'[ -z "${NESTED_VARIABLE}" ] && [ -x {launcher} ] && exec {launcher} "$@"',
                f'exec {shlex.quote(shim.program)} "$@"',
            ]
            write_script(path / shim.place, "\n".join(lines))

    def connect(self, settings: Settings) -> dict[str, str]:
        """Return the variables under which the compilers start a launcher with these settings."""
        path = self.cuda.path
        compilers = {"cc": self._by_name["gcc"], "c++": self._by_name["g++"]}
        for shim in self._shims:
            own = replace(
                settings, shims=str(path / "bin"), compilers=compilers | {shim.tool: shim.program}
            )
            script = Path(settings.job, path.name, shim.place)
            script.parent.mkdir(parents=True, exist_ok=True)
            own.save(f"{script}.json")
            argv = launcher_command(self._runtime.cache, sys.executable, f"{script}.json")
            write_script(script, f'exec {shlex.join([*argv, shim.tool])} "$@"')

        variables = {LAUNCHERS_VARIABLE: settings.job}
        # Build tools split these variables at spaces.
        if shlex.quote(str(path)) == str(path):
            variables |= {name: str(path / shim.place) for name, shim in self._by_variable.items()}
        return variables


def _compilers_in_variables(by_name: dict[str, str]) -> dict[str, Shim]:
    """Return a shim for CC and for CXX, where they name a program that has no other shim."""
    shims = {}
    for variable, tool in (("CC", "cc"), ("CXX", "c++")):
        named = os.environ.get(variable, "")
        if named not in by_name and shutil.which(named) and (program := find_compiler(named)):
            shims[variable] = Shim(f"{variable}/{os.path.basename(named)}", tool, program)
    return shims
