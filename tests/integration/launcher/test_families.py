"""Architectures with the suffix `f`, which nvcc knows and the tools around it don't."""

from wheelkiln.accelerators.cuda.device_code import read_device_code
from wheelkiln.accelerators.cuda.home import CudaHome
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher.api import Arch
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

KERNEL = """
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FAMILY_SPECIFIC__)
#error not compiled for a family
#endif
__global__ void k() {}
"""


def test_a_family_is_compiled_and_found_and_torch_is_not_told_of_it(launcher, toolkit, tmp_path):
    host, family = Host(Cache(), read_indexes(), Log(), tmp_path, this_platform()), "10.0f"
    variables = CudaHome(host, toolkit, tmp_path, "gcc").variables([Arch.parse(family)])
    assert variables["TORCH_CUDA_ARCH_LIST"] == "10.0"

    launcher.write({"a.cu": KERNEL})
    flags = "-gencode=arch=compute_100,code=sm_100"
    binary = launcher.compile("a.cu", flags, archs=[family]).job / "out.o"
    code = read_device_code(host, toolkit, binary)
    assert code.lacks([Arch.parse(family), Arch.parse("12.0f")]) == ["sm_120f"]
