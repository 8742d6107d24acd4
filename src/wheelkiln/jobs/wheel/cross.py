"""Decides whether this machine can build a cell that is for another platform."""

import sys

from wheelkiln.config.wheels import uses_installed_compiler
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.model.cell import this_platform

_FIRST_CUDA = 13


def why_not_built_here(target: WheelTarget, runtime_mode: str) -> str | None:
    """Return what keeps this machine from building a cell, or None if nothing does."""
    cell, table = target.cell, target.wheel
    if cell.platform == this_platform():
        return None
    if (sys.platform, this_platform()) != ("linux", "x86_64"):
        return "Only Linux on x86_64 builds for another platform"
    if table.builder or table.dockerfile:
        return "A cross build uses no image, and this wheel is to be built in one"
    if runtime_mode == "container" or (runtime_mode == "auto" and target.image):
        return 'A cross build uses no image. For one, set runtime = "host"'
    if uses_installed_compiler(table):
        return "A cross build needs the fetched compiler"
    if cell.cuda and int(cell.cuda.partition(".")[0]) < _FIRST_CUDA:
        return f"A cross build needs CUDA {_FIRST_CUDA} or later"
    return None
