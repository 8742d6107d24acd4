"""The names by which a merged wheel is addressed at run time, and its builds' folders."""

from dataclasses import replace

from wheelkiln.accelerators.cuda.fatbins import put_back
from wheelkiln.errors import WheelkilnError
from wheelkiln.model.cell import CPU, Cell

from .binaries import UnpackedWheel, find_binaries
from .filenames import WheelName


def selector_name(filename: str) -> str:
    """Return the name of the package in a merged wheel that chooses its variant."""
    return f"_{WheelName.of(filename).project}_variants"


def cuda_variable(filename: str) -> str:
    """Return the variable with which a user chooses among a merged wheel's CUDA versions."""
    return f"{WheelName.of(filename).project.upper()}_WHEEL_CUDA"


def cuda_choice(filename: str, cell: Cell) -> dict[str, str]:
    """Return the variables that make a merged wheel choose a cell's CUDA."""
    return {cuda_variable(filename): cell.cuda or CPU} if cell.cuda or cell.is_cpu else {}


def held_build(wheel: UnpackedWheel, cell: Cell) -> UnpackedWheel:
    """Return the part of a merged wheel that a cell uses. Any other wheel is returned whole.

    Device code that is stored once goes back into the unpacked binaries, for the checks to read.
    """
    selector = wheel.contents / selector_name(wheel.path.name)
    builds = sorted(
        folder.name
        for folder in selector.glob("*/")
        if folder.is_dir() and not folder.name.startswith("shared-")
    )
    if not builds:
        return wheel

    # A build's name leaves out an axis that it doesn't depend on.
    cells = [cell, cell._replace(cuda=None, is_cpu=False), cell._replace(framework=None)]
    name = next((c.local_version for c in cells if c.local_version in builds), None)
    if not name:
        raise WheelkilnError(
            f"this merged wheel holds the builds {', '.join(builds)}. Choose one with flags such "
            "as --torch and --cuda."
        )
    binaries = [
        replace(binary, name=f"{selector.name}/{name}/{binary.name}")
        for binary in find_binaries(selector / name)
    ]
    for binary in binaries:
        for pool in selector.glob("device_code_*.elf"):
            if any(needed.endswith(f"/{pool.name}") for needed in binary.needed):
                put_back(binary.path, pool)
    return wheel._replace(binaries=binaries)
