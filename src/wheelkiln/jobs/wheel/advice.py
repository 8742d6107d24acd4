"""Advice on a built wheel: how to serve several cells with one build."""

from collections.abc import Iterator

import abi3info

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.steps.checks.abi import framework_use
from wheelkiln.wheels.binaries import UnpackedWheel, imported_symbols
from wheelkiln.wheels.filenames import read_requirements
from wheelkiln.wheels.portability import (
    calls_only_stable_abi,
    serves_later_frameworks,
)


def ways_to_build_less(wheel: UnpackedWheel, target: WheelTarget) -> Iterator[str]:
    """Yield advice for each axis that has several values. It is the same in every cell."""
    if not (wheel.binaries and target.varying_axes):
        return
    name, axis = target.name, target.cell.framework
    imported = imported_symbols(wheel.binaries)
    is_for_one_python = wheel.name.abi.startswith("cp")
    if "python" in target.varying_axes and is_for_one_python and _is_limited_api(imported):
        yield (
            f"{name} calls nothing outside Python's stable ABI. If it compiles with "
            "Py_LIMITED_API, tag its wheel abi3, and one build serves every Python"
        )
    if not axis or axis.name not in target.varying_axes:
        return
    if serves_later_frameworks(read_requirements(wheel.path), axis):
        return
    framework = FRAMEWORKS[axis.name]
    if calls_only_stable_abi(imported, axis):
        yield (
            f"{name} calls only the stable ABI of {axis.name}. Remove its upper bound on "
            f"{axis.name}, and one build serves every later version"
        )
    elif framework.provided_libraries and not framework_use(wheel.binaries, target.cell):
        yield (
            f"{name} links nothing of {axis.name}. Give it pin = false, and one build serves "
            "every version"
        )


def _is_limited_api(imported: set[str]) -> bool:
    stable = {symbol.name for symbol in (*abi3info.FUNCTIONS, *abi3info.DATAS)}
    return {name for name in imported if name.startswith(("Py", "_Py"))} <= stable
