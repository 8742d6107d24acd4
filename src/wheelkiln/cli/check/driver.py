"""The check that only `wheelkiln check` has: this machine's driver loads the device code."""

import os
import sys
from pathlib import Path

import msgspec

from wheelkiln.accelerators.cuda.fatbins import fatbins_in
from wheelkiln.accelerators.cuda.scripts import load_code
from wheelkiln.accelerators.cuda.scripts.driver import Driver
from wheelkiln.steps.checks.base import Finding, Subject, failed
from wheelkiln.steps.checks.device import loose_files
from wheelkiln.system import process
from wheelkiln.system.files import write_json
from wheelkiln.wheels.manifest import RunsOn
from wheelkiln.wheels.runs_on import serves

DRIVER_CHECK = "driver"
# CUDA_ERROR_NO_BINARY_FOR_GPU. A source file may be only for other GPUs.
_FOR_OTHER_GPUS = 209


class _Load(msgspec.Struct):
    """A line of the answer of `load_code.py`."""

    gpu: str
    path: str
    status: int
    error: str


def check_driver(subject: Subject, runs_on: RunsOn) -> Finding:
    """On each GPU that the wheel serves, the driver loads every kernel."""
    pieces = [(str(path), 0, path.stat().st_size) for path in loose_files(subject)]
    for binary in subject.wheel.binaries:
        pieces += [(str(binary.path), *place) for place in fatbins_in(binary.path)]
    if not pieces:
        return Finding("skipped", "its binaries hold no device code")
    if reason := _why_not_here(runs_on):
        return Finding("skipped", reason)

    request = subject.scratch / "device-code.json"
    write_json(request, pieces)
    finished = process.query([sys.executable, "-I", load_code.__file__, request])
    if finished.status == 1 and not finished.output:
        return Finding("skipped", f"the GPU can't be used: {finished.errors.strip()}")
    if finished.status:
        return failed(f"the driver ended the process with status {finished.status}.")

    loads = msgspec.json.Decoder(_Load).decode_lines(finished.output)
    return _judge([load for load in loads if serves(runs_on, load.gpu)], subject.wheel.contents)


def _why_not_here(runs_on: RunsOn) -> str | None:
    """Return why this machine can say nothing about the wheel."""
    driver = Driver()
    newest = driver.cuda()
    gpus = [f"{major}.{minor}" for major, minor in driver.gpus()] if newest else []
    if not (newest and gpus):
        return "there is no GPU"
    if runs_on.cuda and int(runs_on.cuda.partition(".")[0]) > newest[0]:
        return f"the wheel is for CUDA {runs_on.cuda}, and this driver for CUDA {newest[0]} at most"
    if not any(serves(runs_on, gpu) for gpu in gpus):
        return f"the wheel doesn't serve this GPU, of compute capability {gpus[0]}"
    return None


def _judge(loads: list[_Load], contents: Path) -> Finding:
    results = []
    for gpu in dict.fromkeys(load.gpu for load in loads):
        own = [load for load in loads if load.gpu == gpu]
        loaded = sum(not load.status for load in own)
        refused = [load for load in own if load.status not in (0, _FOR_OTHER_GPUS)]
        if refused or not loaded:
            first = (refused or own)[0]
            return failed(
                f"on a GPU of compute capability {gpu}, the driver refuses device code of "
                f"{os.path.relpath(first.path, contents)}: {first.error}."
            )
        rest = "; the others have no code for it" if loaded < len(own) else ""
        results.append(f"compute capability {gpu}: {loaded} of {len(own)} modules loaded{rest}")
    return Finding(detail="\n".join(results))
