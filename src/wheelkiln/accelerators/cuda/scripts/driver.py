"""Asks NVIDIA's driver which CUDA it runs, and for which GPUs.

Its library is there wherever CUDA works, also under WSL2, which has no kernel module to ask.
"""

from __future__ import annotations

import os
import sys

# 75 and 76 are CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
PRINT_GPUS = """
from ctypes import CDLL, byref, c_int
driver, count, device, major, minor = CDLL("libcuda.so.1"), c_int(), c_int(), c_int(), c_int()
if driver.cuInit(0) == driver.cuDeviceGetCount(byref(count)) == 0:
    for ordinal in range(count.value):
        driver.cuDeviceGet(byref(device), ordinal)
        driver.cuDeviceGetAttribute(byref(major), 75, device)
        driver.cuDeviceGetAttribute(byref(minor), 76, device)
        print(major.value, minor.value)
"""


class Driver:
    """The driver of this machine, if it has one."""

    def cuda(self) -> tuple[int, int] | None:
        """Return the newest CUDA that it runs, or None without a driver. CUDA is not started."""
        try:
            import ctypes

            version = ctypes.c_int()
            status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
        except (ImportError, OSError, AttributeError):
            return None
        if status or not version.value:
            return None
        return version.value // 1000, version.value % 1000 // 10

    def gpus(self) -> list[tuple[int, ...]]:
        """Return the compute capability of each GPU or MIG instance that this process may use.

        Another process asks, since one that has started CUDA can't use it in its forks.
        """
        import subprocess

        # In a frozen or an embedding program, the executable is that program.
        if not os.path.basename(sys.executable or "").startswith("python"):
            return []
        argv = [sys.executable, "-I", "-S", "-c", PRINT_GPUS]
        try:
            output = subprocess.check_output(argv, stderr=subprocess.DEVNULL, timeout=60)
            return [tuple(map(int, line.split())) for line in output.splitlines()]
        except (OSError, ValueError, subprocess.SubprocessError):
            return []
