"""What is built: real packages, and samples of their kernel files."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

_COMMON_FLAGS = [
    *("-O3", "-std=c++20", "--use_fast_math", "--expt-relaxed-constexpr", "--expt-extended-lambda"),
    *("-U__CUDA_NO_HALF_OPERATORS__", "-U__CUDA_NO_HALF_CONVERSIONS__"),
    *("-U__CUDA_NO_HALF2_OPERATORS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"),
]


@dataclass(frozen=True)
class Workload:
    name: str
    release: tuple[str, str] | None
    """The sdist on PyPI, or None for the package in `ordinary/`."""
    archs: list[str]
    kernels: list[str]
    """The first is the one that gets edited."""
    include: list[str] | None = None
    """Set for a sample, which has our own setup.py."""
    flags: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    def lay_out(self, sdist: Path, folder: Path) -> None:
        if self.include is None:
            shutil.copytree(sdist, folder)
            return
        shutil.copytree(Path(__file__).with_name("sample"), folder)
        for headers in self.include:
            shutil.copytree(sdist / headers, folder / headers, dirs_exist_ok=True)
        sample = {"kernels": self.kernels, "include": self.include, "flags": self.flags}
        (folder / "sample.json").write_text(json.dumps(sample))


ORDINARY = Workload("one .cu and one pybind11 file", None, ["8.0"], ["scale.cu"])
TORCH_SCATTER = Workload(
    "torch-scatter",
    ("torch-scatter", "2.1.2"),
    ["8.0"],
    ["csrc/cuda/scatter_cuda.cu"],
    env={"FORCE_ONLY_CUDA": "1"},
)
CAUSAL_CONV1D = Workload(
    "causal-conv1d, its own nine archs",
    ("causal-conv1d", "1.7.0"),
    ["7.5", "8.0", "8.7", "9.0", "10.0", "10.3", "11.0", "12.0", "12.1"],
    ["csrc/causal_conv1d_update.cu"],
    env={"CAUSAL_CONV1D_FORCE_BUILD": "TRUE"},
)
CAUSAL_CONV1D_SAMPLE = Workload(
    "causal-conv1d sample",
    CAUSAL_CONV1D.release,
    ["8.0"],
    ["csrc/causal_conv1d_update.cu", "csrc/causal_conv1d_fwd.cu"],
    include=["csrc"],
    flags=[*_COMMON_FLAGS, "-lineinfo"],
)
FLASH_ATTN_SAMPLE = Workload(
    "flash-attn sample",
    ("flash-attn", "2.8.3.post2"),
    ["8.0"],
    [f"csrc/flash_attn/src/flash_{way}_hdim64_fp16_sm80.cu" for way in ("fwd", "bwd")],
    include=["csrc/flash_attn/src", "csrc/cutlass/include"],
    flags=_COMMON_FLAGS,
)
