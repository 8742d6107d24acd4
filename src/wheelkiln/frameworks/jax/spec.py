"""JAX as a framework: its versions and build variables."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from wheelkiln.config.compat import CompatTable
from wheelkiln.config.schema import Config
from wheelkiln.frameworks.base import Framework, FrameworkRelease, RunPython
from wheelkiln.launcher.api import Arch

# JAX's plug-ins exist for CUDA 12, and from this version on for CUDA 13 too.
_FIRST_WITH_CUDA_13 = (0, 8)


class Jax(Framework):
    """Builds FFI handlers against the headers that jaxlib ships. They link nothing of JAX."""

    name = short_name = "jax"
    display_name = "JAX"
    example_version = "0.10.2"
    version_pattern = r"(\d+\.\d+(?:\.\d+){0,2})"
    cuda_script = Path(__file__).parent / "scripts/installed_cuda.py"
    other_packages = ("jaxlib",)
    other_headers = ("xla",)

    @cached_property
    def compat(self) -> CompatTable[FrameworkRelease]:
        return CompatTable(self.name, FrameworkRelease, Path(__file__).with_name("compat.toml"))

    def default_cudas(self, config: Config) -> dict[str, str]:
        known = {
            minor: "13.0" if tuple(map(int, minor.split("."))) >= _FIRST_WITH_CUDA_13 else "12.8"
            for minor in self.compat.entries(config)
        }
        return known | super().default_cudas(config)

    def build_variables(
        self, run_python: RunPython, cuda: str | None, archs: Sequence[Arch]
    ) -> dict[str, str]:
        # A build that imports JAX to find its headers must not claim a GPU's memory.
        return {"JAX_PLATFORMS": "cpu"}
