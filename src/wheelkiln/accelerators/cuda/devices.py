"""The GPUs that this run may use, as `nvidia-smi` reports them."""

import os
import re
import shutil
from typing import NamedTuple

from wheelkiln.runtime.engines import Engine
from wheelkiln.system import process

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
LIST_COMMAND = ["nvidia-smi", "-L"]
_ANSWER_SECONDS = 30
# WSL2 keeps it here, and that is not on the PATH of sudo or of a service:
# https://docs.nvidia.com/cuda/wsl-user-guide/#known-limitations-for-linux-cuda-applications
_IN_WSL = "/usr/lib/wsl/lib/nvidia-smi"


class Gpu(NamedTuple):
    """One GPU or MIG instance."""

    ordinal: str
    """The GPU's entry in CUDA_VISIBLE_DEVICES: its index in PCI order, or a MIG UUID."""
    uuid: str
    name: str
    parent: "Gpu | None" = None
    """The GPU that a MIG instance is a part of."""


class GpuSearch(NamedTuple):
    """The usable GPUs or, if there are none, the reason."""

    gpus: list[Gpu]
    why_none: str = ""


def find_gpus() -> GpuSearch:
    """Return the GPUs that `nvidia-smi` lists and CUDA_VISIBLE_DEVICES allows."""
    visible = os.environ.get(VISIBLE_DEVICES)
    answer = _query("index,uuid,name")
    if answer.status:
        reason = (answer.errors or answer.output).strip().partition("\n")[0]
        return GpuSearch(
            [], "there is no nvidia-smi" if answer.status == 127 else f"nvidia-smi: {reason}"
        )
    whole = [Gpu(row[0], row[1], row[2]) for row in _rows(answer.output, 3) if row[0].isdecimal()]
    listed = _with_mig_instances(whole) if whole else []
    if visible is None or not listed:
        return GpuSearch(listed, "" if listed else "nvidia-smi lists none")
    chosen = select_visible(listed, visible)
    return GpuSearch(chosen, "" if chosen else f"CUDA_VISIBLE_DEVICES is {visible!r}")


def _with_mig_instances(gpus: list[Gpu]) -> list[Gpu]:
    """Replace each GPU that is split by its instances. Only `nvidia-smi -L` lists those."""
    by_uuid = {gpu.uuid: gpu for gpu in gpus}
    instances: dict[Gpu, list[Gpu]] = {gpu: [] for gpu in gpus}
    parent = None
    for label, uuid in re.findall(r"(?m)^\s*(.*?)\s*\(UUID: (\S+)\)", _run("-L").output):
        if not uuid.startswith("MIG-"):
            parent = by_uuid.get(uuid)
        elif parent:
            profile = " ".join(label.split()[:2])
            instances[parent].append(Gpu(uuid, uuid, f"{parent.name} {profile}", parent))
    return [usable for gpu in gpus for usable in instances[gpu] or [gpu]]


def select_visible(gpus: list[Gpu], visible: str) -> list[Gpu]:
    """Return the GPUs that a value of CUDA_VISIBLE_DEVICES names.

    As in CUDA, the list ends at the first entry that doesn't name exactly one new GPU.
    """
    chosen: list[Gpu] = []
    for entry in map(str.strip, visible.split(",")):
        # A GPU that is split stands for its first instance.
        by_card = {gpu.parent or gpu: gpu for gpu in reversed(gpus)}
        named = [
            gpu
            for card, gpu in by_card.items()
            if entry == card.ordinal or (entry.startswith("GPU-") and card.uuid.startswith(entry))
        ]
        if entry.startswith("MIG-"):
            known = [gpu for gpu in gpus if gpu.uuid == entry]
            named = known or [Gpu(entry, entry, "MIG instance")]
        if len(named) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen


def used_mebibytes() -> dict[str, int]:
    """Return the memory in use by GPU UUID, without the GPUs that don't report it."""
    rows = _rows(_query("uuid,memory.used").output, 2)
    return {uuid: int(used) for uuid, used in rows if used.isdecimal()}


def capabilities(gpus: list[Gpu]) -> list[str]:
    """Return the distinct compute capabilities of these GPUs, such as "8.0"."""
    known = _capabilities_by_uuid() if gpus else {}
    cards = {(gpu.parent or gpu).uuid for gpu in gpus}
    return sorted({known[uuid] for uuid in cards if uuid in known})


def installed_capabilities() -> set[str]:
    """Return the compute capability of every GPU, even one that CUDA_VISIBLE_DEVICES hides."""
    return set(_capabilities_by_uuid().values())


def _capabilities_by_uuid() -> dict[str, str]:
    """Return each GPU's compute capability, without the GPUs that don't report one."""
    rows = _rows(_query("uuid,compute_cap").output, 2)
    return {uuid: capability for uuid, capability in rows if capability[:1].isdecimal()}


def _query(fields: str) -> process.Finished:
    return _run(f"--query-gpu={fields}", "--format=csv,noheader,nounits")


def _run(*arguments: str) -> process.Finished:
    is_in_wsl = not shutil.which("nvidia-smi") and os.path.exists(_IN_WSL)
    program = _IN_WSL if is_in_wsl else "nvidia-smi"
    return process.query([program, *arguments], timeout=_ANSWER_SECONDS)


def _rows(output: str, columns: int) -> list[list[str]]:
    rows = (line.split(",", columns - 1) for line in output.splitlines())
    return [[field.strip() for field in row] for row in rows if len(row) == columns]


def visibility_variables(gpus: list[Gpu], *, in_container: bool) -> dict[str, str]:
    """Return the variables that show a script these GPUs and no others."""
    # A container has only the GPUs that it was given, numbered from 0.
    visible = map(str, range(len(gpus))) if in_container else (gpu.ordinal for gpu in gpus)
    return {VISIBLE_DEVICES: ",".join(visible), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def container_arguments(engine: Engine, gpus: list[Gpu]) -> list[str]:
    """Return the arguments of `docker run` or `podman run` that pass these GPUs in."""
    if not gpus:
        # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
        return ["--env=NVIDIA_VISIBLE_DEVICES=void"]
    if engine.is_podman:
        return [f"--device=nvidia.com/gpu={gpu.uuid}" for gpu in gpus]
    return ["--gpus", f'"device={",".join(gpu.uuid for gpu in gpus)}"']
