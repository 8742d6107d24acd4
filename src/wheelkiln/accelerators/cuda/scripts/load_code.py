"""Has the driver load device code on each kind of GPU: `REQUEST_FILE`.

The request lists a path, an offset and a size for each piece. The answer has a line of JSON for
each piece and GPU.
"""

from __future__ import annotations

import json
import os
import sys
from ctypes import CDLL, byref, c_char_p, c_int, c_void_p

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR.
MAJOR, MINOR = 75, 76


def error_name(driver: CDLL, status: int) -> str:
    """Return a name such as CUDA_ERROR_INVALID_IMAGE, or an empty string for success."""
    if not status:
        return ""
    name = c_char_p()
    driver.cuGetErrorName(status, byref(name))
    return name.value.decode() if name.value else f"error {status}"


def require(driver: CDLL, function: str, *arguments: object) -> None:
    """Call the driver, and exit if that fails."""
    if status := getattr(driver, function)(*arguments):
        sys.exit(f"{function} gave {error_name(driver, status)}")


def kinds_of_gpu(driver: CDLL) -> dict[str, c_int]:
    """Return a device of each compute capability."""
    count, major, minor = c_int(), c_int(), c_int()
    require(driver, "cuDeviceGetCount", byref(count))
    found: dict[str, c_int] = {}
    for ordinal in range(count.value):
        device = c_int()
        require(driver, "cuDeviceGet", byref(device), ordinal)
        require(driver, "cuDeviceGetAttribute", byref(major), MAJOR, device)
        require(driver, "cuDeviceGetAttribute", byref(minor), MINOR, device)
        found.setdefault(f"{major.value}.{minor.value}", device)
    return found


def main(pieces: list[tuple[str, int, int]]) -> None:
    """Load and unload each piece, and print what the driver said."""
    # By default the driver reads a kernel only when it is first launched:
    # https://docs.nvidia.com/cuda/cuda-c-programming-guide/#lazy-loading
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"
    driver = CDLL("libcuda.so.1")
    require(driver, "cuInit", 0)
    for gpu, device in kinds_of_gpu(driver).items():
        context = c_void_p()
        require(driver, "cuDevicePrimaryCtxRetain", byref(context), device)
        require(driver, "cuCtxSetCurrent", context)

        for path, offset, size in pieces:
            with open(path, "rb") as file:
                file.seek(offset)
                image = file.read(size)
            module = c_void_p()
            status = driver.cuModuleLoadData(byref(module), image)
            if not status:
                driver.cuModuleUnload(module)
            answer = {"gpu": gpu, "path": path, "status": status}
            print(json.dumps({**answer, "error": error_name(driver, status)}), flush=True)


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as request:
        main(json.load(request))
