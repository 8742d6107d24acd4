"""TensorFlow as a framework: its versions, libraries and build variables."""

import json
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from wheelkiln.config.compat import CompatTable
from wheelkiln.config.schema import Config
from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks.base import (
    FoundPackage,
    Framework,
    FrameworkRelease,
    InstalledFramework,
    RunPython,
)
from wheelkiln.launcher.api import Arch

_FOLDER = Path(__file__).parent
# The lowest CUDA runtime that each version's `and-cuda` extra on PyPI allows.
_DEFAULT_CUDAS = {
    "2.15": "12.2",
    "2.16": "12.3",
    "2.17": "12.3",
    "2.18": "12.5",
    "2.19": "12.5",
    "2.20": "12.5",
    "2.21": "12.5",
    "2.22": "12.5",
}
_PRINT_SYSCONFIG = """
import json
from tensorflow import sysconfig as c
flags = [c.get_compile_flags(), c.get_link_flags(), c.get_include(), c.get_lib(), c.CXX11_ABI_FLAG]
print("sysconfig=" + json.dumps([*flags, c.get_build_info().get("cuda_version")]), flush=True)
"""


class TensorFlow(Framework):
    """Builds custom ops against TensorFlow."""

    name = "tensorflow"
    display_name = "TensorFlow"
    short_name = "tf"
    example_version = "2.15.1"
    provided_libraries = (
        "libtensorflow_framework.so*",
        "libtensorflow_cc.so*",
        "_pywrap_tensorflow_internal.so",
    )
    library_folders = ("tensorflow", "tensorflow/python")
    version_file = "python/platform/build_info.py"
    probe = _FOLDER / "scripts/probe.py"
    cuda_script = _FOLDER / "scripts/installed_cuda.py"
    other_packages = ("tensorflow-cpu", "tensorflow-gpu")
    kernel_suffixes = (".cu.cc",)

    @cached_property
    def compat(self) -> CompatTable[FrameworkRelease]:
        return CompatTable(self.name, FrameworkRelease, _FOLDER / "compat.toml")

    def default_cudas(self, config: Config) -> dict[str, str]:
        return _DEFAULT_CUDAS | super().default_cudas(config)

    def read_installed(self, found: FoundPackage) -> InstalledFramework:
        cuda = re.search(r"""['"]cuda_version['"]\W+(\d+\.\d+)""", found.version_text)
        return InstalledFramework(self.name, found.version, found.site, cuda[1] if cuda else None)

    def build_variables(
        self, run_python: RunPython, cuda: str | None, archs: Sequence[Arch]
    ) -> dict[str, str]:
        """Return `tf.sysconfig` under the names that TensorFlow's custom-op guide and Bazel use."""
        answer = run_python(_PRINT_SYSCONFIG).rpartition("sysconfig=")[2].partition("\n")[0]
        compiling, linking, headers, libraries, abi, built_for = json.loads(answer)
        # A release works with any later CUDA of the same major version.
        if cuda and built_for and built_for.partition(".")[0] != cuda.partition(".")[0]:
            raise WheelkilnError(
                f"this TensorFlow is built for CUDA {built_for}, and the cell has {cuda}. "
                "Change one of them in the matrix."
            )
        targets = ",".join(f"{'compute' if arch.ptx else 'sm'}_{arch.code}" for arch in archs)
        return {
            "TF_CFLAGS": shlex.join(compiling),
            "TF_LFLAGS": shlex.join(linking),
            "TF_HEADER_DIR": headers,
            "TF_SHARED_LIBRARY_DIR": libraries,
            "TF_SHARED_LIBRARY_NAME": linking[-1].removeprefix("-l:"),
            "TF_CXX11_ABI_FLAG": str(abi),
            "TF_NEED_CUDA": "1" if cuda else "0",
            "TF_CUDA_COMPUTE_CAPABILITIES": targets,
            "HERMETIC_CUDA_COMPUTE_CAPABILITIES": targets,
        }
