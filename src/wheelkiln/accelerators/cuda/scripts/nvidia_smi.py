"""Answers a build's questions to `nvidia-smi` on a machine that has none, with one pretended GPU.

Its arguments are `CAPABILITY CUDA MARKER_FILE`, and then those of nvidia-smi.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

_UUID = "GPU-00000000-0000-0000-0000-000000000000"
# The first driver branch that runs each major version of CUDA.
_DRIVERS = {"11": "450.80.02", "12": "525.60.13", "13": "580.65.06"}


def answer(capability: str, cuda: str, arguments: list[str]) -> list[str]:
    """Return the lines that nvidia-smi would print."""
    parser = argparse.ArgumentParser("nvidia-smi (wheelkiln's pretended GPU)")
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="csv")
    parser.add_argument("-i", "--id")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-q", "--query", "--version", action="store_true")
    options = parser.parse_args(arguments)

    name = f"NVIDIA GPU of compute capability {capability}"
    driver = _DRIVERS.get(cuda.partition(".")[0], _DRIVERS["13"])
    if options.list_gpus:
        return [f"GPU 0: {name} (UUID: {_UUID})"]
    if options.query:
        return [f"Driver Version : {driver}", f"CUDA Version : {cuda}", f"Product Name : {name}"]
    if not options.query_gpu:
        return [f"| NVIDIA-SMI {driver}  Driver Version: {driver}  CUDA Version: {cuda} |", name]

    known = {"compute_cap": capability, "driver_version": driver, "index": "0", "count": "1"}
    known.update(name=name, gpu_name=name, uuid=_UUID, gpu_uuid=_UUID)
    fields = [field.strip() for field in options.query_gpu.split(",")]
    # A made-up amount of memory could end up in the wheel.
    row = ", ".join(known.get(field, "[N/A]") for field in fields)
    return [row] if "noheader" in options.format else [", ".join(fields), row]


def real_program(own_folder: Path) -> str | None:
    """Return the machine's own nvidia-smi, if it has one."""
    folders = [folder for folder in os.get_exec_path() if Path(folder) != own_folder]
    return shutil.which("nvidia-smi", path=os.pathsep.join(folders))


def record(capabilities: str) -> None:
    """Add compute capabilities that the build has learnt to the launcher's `GpuRecord`."""
    if path := os.environ.get("WHEELKILN_GPU_RECORD"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(capabilities.replace(".", "") + "\n")


def main(capability: str, cuda: str, marker: str, *arguments: str) -> None:
    """Record what the build has asked, and answer it, or let the real nvidia-smi answer."""
    real = real_program(Path(marker).parent)
    if any("compute_cap" in argument for argument in arguments):
        if real:
            query = [real, "--query-gpu=compute_cap", "--format=csv,noheader"]
            capability = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        record(capability)
    if real:
        os.execv(real, [real, *arguments])

    Path(marker).touch()
    print("\n".join(answer(capability, cuda, list(arguments))))


if __name__ == "__main__":
    main(*sys.argv[1:])
