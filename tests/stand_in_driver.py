"""A libcuda for a machine that has none. Only processes that start afterwards find it."""

import os

from sample_wheels import library

# A module loads if it has a cubin for the GPU's major version. `refusal` is returned in any case.
SOURCE = r"""
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static const int gpus[] = {GPUS 0};
static int started, current;
int cuDriverGetVersion(int* version) { *version = VERSION; return 0; }
int cuInit(unsigned flags) { started = gpus[0] != 0; return started ? 0 : 100; }
int cuDeviceGetCount(int* count) { *count = sizeof gpus / sizeof *gpus - 1; return !started * 3; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
    *value = attribute == 75 ? gpus[device] / 10 : gpus[device] % 10;
    return attribute != 75 && attribute != 76;
}
int cuDevicePrimaryCtxRetain(int** context, int device) {
    *context = (int*)gpus + device;
    return 0;
}
int cuCtxSetCurrent(int* context) { current = *context; return 0; }
int cuModuleUnload(void* module) { return 0; }
int cuGetErrorName(int status, const char** name) {
    *name = status == 222 ? "CUDA_ERROR_UNSUPPORTED_PTX_VERSION" : "CUDA_ERROR_OTHER";
    return 0;
}
int cuModuleLoadData(void** module, const char* image) {
    const char* loading = getenv("CUDA_MODULE_LOADING");
    if (!current || !loading || strcmp(loading, "EAGER")) return 201;
    if (*(uint32_t*)image != 0xBA55ED50) return 200;
    if (REFUSAL) return REFUSAL;
    const char *entry = image + 16, *end = entry + *(uint64_t*)(image + 8);
    for (; entry < end; entry += *(uint32_t*)(entry + 4) + *(uint64_t*)(entry + 8))
        if (*(uint16_t*)entry == 2 && *(uint32_t*)(entry + 28) / 10 == current / 10) return 0;
    return 209;
}
"""


def install_driver(monkeypatch, folder, cuda, gpus, refusal=0):
    """Give the machine a driver for a CUDA, such as "13.0", and GPUs such as `[75, 90]`."""
    major, minor = map(int, cuda.split("."))
    macros = [f"-DVERSION={major * 1000 + minor * 10}", f"-DREFUSAL={refusal}"]
    macros.append("-DGPUS=" + "".join(f"{gpu}," for gpu in gpus))
    (folder / "driver").mkdir(exist_ok=True)
    (folder / "driver/libcuda.so.1").write_bytes(library(SOURCE, *macros))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder / "driver"), prepend=os.pathsep)
