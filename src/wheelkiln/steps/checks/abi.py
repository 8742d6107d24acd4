"""Checks a wheel's claim to serve later versions of Python or of its framework."""

import json
import re
import sys
from fnmatch import fnmatch

from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import Cell
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt
from wheelkiln.wheels.binaries import Binary, UnpackedWheel
from wheelkiln.wheels.portability import imported_symbols, serves_later_frameworks

_SYMBOLS_SHOWN = 5


def is_abi3(wheel: UnpackedWheel) -> bool:
    """Return whether the wheel's tag says that it uses only Python's limited API."""
    return wheel.wheel.stem.split("-")[-2] == "abi3"


def has_stable_abi(wheel: UnpackedWheel, cell: Cell) -> bool:
    """Return whether the wheel claims the stable ABI of Python, or of its framework."""
    return is_abi3(wheel) or _claims_later_frameworks(wheel, cell)


def audit_stable_abis(wheel: UnpackedWheel, cell: Cell) -> None:
    """Raise an error if a binary uses more than the wheel's tag and requirements promise."""
    if is_abi3(wheel):
        _audit_limited_api(wheel)
    framework = framework_of(cell)
    if framework and cell.framework and _claims_later_frameworks(wheel, cell):
        for binary in wheel.binaries:
            if problem := framework.audit_stable_abi(binary.path, cell.framework.minor):
                raise WheelkilnError(
                    f"the wheel allows {framework.name} {cell.framework.minor} and later, but "
                    f"{binary.name} {problem}. Remove that call, or give the package an upper "
                    f"bound on {framework.name}."
                )


def framework_use(binaries: list[Binary], cell: Cell) -> str | None:
    """Return a library or a symbol of the cell's framework that the binaries use, or None."""
    framework = framework_of(cell)
    if not framework:
        return None
    patterns = list(filter(None, [framework.stable_symbols, framework.unstable_symbols]))
    for name in (name for binary in binaries for name in binary.needed):
        if any(fnmatch(name, pattern) for pattern in framework.provided_libraries):
            return name
    symbols = sorted(imported_symbols(binary.path for binary in binaries)) if patterns else []
    return next((name for name in symbols if any(re.search(p, name) for p in patterns)), None)


def refuse_framework_calls(binaries: list[Binary], cell: Cell) -> None:
    """Raise an error if a wheel that is to have no pin links its framework."""
    if used := framework_use(binaries, cell):
        raise WheelkilnError(
            f"pin = false is for a wheel that links nothing of its framework, and this one uses "
            f"{used}. Remove the key, or link with -Wl,--as-needed if that library is unused."
        )


def _claims_later_frameworks(wheel: UnpackedWheel, cell: Cell) -> bool:
    return cell.framework is not None and serves_later_frameworks(wheel.wheel, cell.framework)


def _audit_limited_api(wheel: UnpackedWheel) -> None:
    finished = process.query([sys.executable, "-P", "-m", "abi3audit", "--report", wheel.wheel])
    try:
        [audited] = json.loads(finished.output)["specs"].values()
    except ValueError:
        raise WheelkilnError(f"abi3audit failed:\n{excerpt(finished.errors)}") from None
    for binary in audited["wheel"]:
        result = binary["result"]
        if names := sorted(result["non_abi3_symbols"]):
            raise WheelkilnError(
                f"the wheel is tagged abi3, but {binary['name']} uses "
                f"{', '.join(names[:_SYMBOLS_SHOWN])}, outside Python's stable ABI. Define "
                "Py_LIMITED_API, so that the compiler finds such calls, or remove the tag."
            )
        if not result["is_abi3_baseline_compatible"]:
            names = sorted(result["future_abi3_objects"])[:_SYMBOLS_SHOWN]
            raise WheelkilnError(
                f"the wheel is tagged for Python {result['baseline']} and later, but "
                f"{binary['name']} uses {', '.join(names)}, and so needs {result['computed']}. "
                "Raise the version in the wheel's tag."
            )
