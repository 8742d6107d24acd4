"""The other ways to build one cell."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.launcher.machine import Machine
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.toolchain.conda import conda_prefix
from wheelkiln.wheels.binaries import provided_libraries

from .stage import Stage, Timing

_CIBUILDWHEEL = "cibuildwheel==4.4.0"
_SCCACHE = "sccache==0.16.*"
_ITS_TOOLS = ["build", "auditwheel", "patchelf"]


def build_variables(stage: Stage, site: Path) -> dict[str, str]:
    return {
        **stage.workload.env,
        "CUDA_HOME": stage.toolkit.root,
        "CPATH": str(site / "nvidia/cu13/include"),
        "TORCH_CUDA_ARCH_LIST": ";".join(stage.workload.archs),
        "MAX_JOBS": str(Machine().cores()),
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }


def _install_tool(stage: Stage, requirement: str) -> Path:
    """Install a program from PyPI in an environment of its own, and return that."""
    environment = stage.folder / f"{requirement.partition('=')[0]}-env"
    stage.timed([stage.host.uv, "venv", "--python", sys.executable, environment])
    stage.timed([stage.host.uv, "pip", "install", "--python", environment, requirement])
    return environment


class Loop:
    """`pip wheel` in a new environment, as each job of a CI matrix does. It checks nothing."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def build(self, python: str, torch: str) -> Timing:
        stage = self.stage
        environment, source = stage.folder / "env", stage.fresh_source("loop")
        set_up = stage.new_environment(stage.interpreters[python], torch, environment)
        env = self._variables(next(environment.glob("lib/python*/site-packages")))
        env["PATH"] = f"{environment / 'bin'}:{stage.host.env['PATH']}"
        pip = [str(environment / "bin/pip"), "wheel", "-v", "--no-deps", "--no-build-isolation"]
        built = stage.timed([*pip, "--wheel-dir=wheels", "."], env, source)
        return Timing(set_up + built.seconds, built.output)

    def _variables(self, site: Path) -> dict[str, str]:
        return build_variables(self.stage, site)


class CachedLoop(Loop):
    """The loop with a compiler cache, set up for the most hits: every cell has the same paths.

    Only nvcc is cached. The C++ files of every workload include Python.h, so they could not hit.
    """

    name: str

    def __init__(self, stage: Stage, prefix: Path, settings: dict[str, str]) -> None:
        super().__init__(stage)
        self._program = prefix / "bin" / self.name
        self._settings = settings

    def _variables(self, site: Path) -> dict[str, str]:
        # torch's headers would otherwise lie below `python3.X`.
        fixed = self.stage.folder / "site"
        fixed.unlink(missing_ok=True)
        fixed.symlink_to(site)
        nvcc = shlex.join([str(self._program), self.stage.toolkit.nvcc])
        return (
            build_variables(self.stage, fixed)
            | self._settings
            | {"PYTHONPATH": str(fixed), "PYTORCH_NVCC": nvcc}
        )

    def _ask(self, *arguments: str) -> str:
        return self.stage.timed([self._program, *arguments], self._settings).output


class CcacheLoop(CachedLoop):
    """ccache's preprocessor mode is what lets a `.cu` file hit under another Python.

    That mode overlooks edits to host-only code, which favours this baseline.
    """

    name = "ccache"

    def __init__(self, stage: Stage) -> None:
        settings = {
            "CCACHE_DIR": str(stage.folder / "ccache"),
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,time_macros,locale",
        }
        super().__init__(stage, conda_prefix(stage.host, "ccache", ["ccache 4.14.*"]), settings)

    def finish(self) -> int:
        """Return the number of hits."""
        counts = self._ask("--print-stats")
        return sum(map(int, re.findall(r"(?m)^(?:direct|preprocessed)_cache_hit\t(\d+)", counts)))


class SccacheLoop(CachedLoop):
    """sccache also caches the results of cicc and ptxas, each on its own."""

    name = "sccache"

    def __init__(self, stage: Stage) -> None:
        settings = {
            "SCCACHE_DIR": str(stage.folder / "sccache"),
            "SCCACHE_SERVER_UDS": str(stage.folder / "sccache.socket"),
        }
        super().__init__(stage, _install_tool(stage, _SCCACHE), settings)
        self._ask("--start-server")

    def finish(self) -> int:
        """Stop the server, and return the number of hits."""
        return sum(map(int, re.findall(r"(?m)^Cache hits +(\d+)$", self._ask("--stop-server"))))


class Cibuildwheel:
    """On `image`, to which are added the `/opt/python` and the uv that manylinux images have."""

    def __init__(self, stage: Stage, image: str) -> None:
        self.stage = stage
        self._pythons = stage.folder / "opt-python"
        dockerfile = f"FROM {image}\nRUN ln -s {shlex.quote(str(self._pythons))} /opt/python\n"
        self._image = "wheelkiln-bench-cibuildwheel"
        argv = ["docker", "build", "--network=none", "--tag", self._image, "-"]
        subprocess.run(argv, input=dockerfile.encode(), check=True, capture_output=True)
        self._tool = _install_tool(stage, _CIBUILDWHEEL)
        stage.new_environment(
            stage.interpreters[stage.pythons[0]],
            stage.torches[0],
            stage.folder / "env",
            *_ITS_TOOLS,
        )

    def build(self, python: str, torch: str) -> Timing:
        stage = self.stage
        tag = "cp" + python.replace(".", "")
        remove_tree(self._pythons)
        environment = self._pythons / f"{tag}-{tag}"
        interpreter = stage.interpreters[python]
        set_up = stage.new_environment(interpreter, torch, environment, *_ITS_TOOLS)
        # cibuildwheel runs its own helpers under this one.
        (self._pythons / "cp39-cp39").symlink_to(environment)
        variables = build_variables(stage, next(environment.glob("lib/python*/site-packages")))
        folders = [stage.cache.root, Path(interpreter).parents[1]]
        create = ["--network=none", f"--volume={stage.host.uv}:/usr/local/bin/uv:ro"]
        create += [f"--volume={folder}:{folder}" for folder in folders if folder != Path("/usr")]
        engine = f"docker; disable_host_mount: true; create_args: {shlex.join(create)}"
        excluded = shlex.join(
            f"--exclude={name}" for name in provided_libraries(FRAMEWORKS["torch"])
        )
        env = {
            "CIBW_BUILD": f"{tag}-manylinux_x86_64",
            "CIBW_MANYLINUX_X86_64_IMAGE": self._image,
            "CIBW_CONTAINER_ENGINE": engine,
            "CIBW_BUILD_FRONTEND": "build[uv]; args: --no-isolation --skip-dependency-check",
            "CIBW_ENVIRONMENT": " ".join(f"{k}={shlex.quote(v)}" for k, v in variables.items()),
            "CIBW_REPAIR_WHEEL_COMMAND": f"auditwheel repair {excluded} -w {{dest_dir}} {{wheel}}",
        }
        built = stage.timed(
            [self._tool / "bin/cibuildwheel", "--platform=linux"], env, stage.fresh_source("cibw")
        )
        return Timing(set_up + built.seconds, built.output)
