"""Device code that was reused by fingerprint runs like code that was compiled."""

import pytest
from real_gpu import ARCH, ON_A_GPU, installed_toolkit
from support import write_files

from wheelkiln.launcher import paths

pytestmark = ON_A_GPU

LIBRARY = """
    __device__ inline int square(int x) { return x * x; }
    inline int on_the_host() { return %d; }
"""
KERNEL = """
    #include <library.h>
    __global__ void kernel(int* out, int x) { *out = square(x); }
    int answer() {
      int *out, result = 0;
      cudaMalloc(&out, sizeof result);
      kernel<<<1, 1>>>(out, on_the_host());
      cudaMemcpy(&result, out, sizeof result, cudaMemcpyDeviceToHost);
      return result;
    }
"""


@pytest.fixture
def toolkit(tmp_path):
    return installed_toolkit(tmp_path)


def test_reused_device_code_gives_what_a_plain_compile_gives(launcher):
    launcher.settings.varying_roots = [paths.SITE]
    launcher.settings.fingerprint_seconds = -1
    launcher.settings.archs = [ARCH]
    launcher.write({"a.cu": KERNEL})
    write_files(launcher.site, {"library.h": LIBRARY % 3})
    launcher.compile("a.cu")

    write_files(launcher.site, {"library.h": LIBRARY % 5})
    reused = launcher.compile("a.cu")
    assert reused.tally.fingerprinted_files == 1
    assert reused.call() == launcher.uncached("a.cu").call() == 25
