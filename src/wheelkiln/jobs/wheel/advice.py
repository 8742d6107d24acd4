"""Advice on a built wheel: how to serve several cells with one build, and which GPUs it lacks."""

from collections.abc import Iterator

import abi3info

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.matrix.wheel_targets import WheelTarget
from wheelkiln.steps.checks.abi import framework_use
from wheelkiln.wheels.binaries import UnpackedWheel, imported_symbols
from wheelkiln.wheels.filenames import read_requirements
from wheelkiln.wheels.manifest import RunsOn
from wheelkiln.wheels.portability import (
    calls_only_stable_abi,
    serves_later_frameworks,
)
from wheelkiln.wheels.runs_on import serves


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


def gpus_left_out(runs_on: RunsOn, target: WheelTarget) -> str | None:
    """Return a warning if the package's own build has narrowed the default architectures."""
    names = [str(arch._replace(ptx=False)) for arch in target.archs]
    if not (left_out := [name for name in names if not serves(runs_on, name)]):
        return None
    return (
        f"the wheel doesn't run on GPUs of compute capability {' '.join(left_out)}, since its own "
        "build names only others. If that is meant, give it archs without them."
    )


def _is_limited_api(imported: set[str]) -> bool:
    stable = {symbol.name for symbol in (*abi3info.FUNCTIONS, *abi3info.DATAS)}
    return {name for name in imported if name.startswith(("Py", "_Py"))} <= stable
