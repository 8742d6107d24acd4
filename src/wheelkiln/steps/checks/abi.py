"""Checks a wheel's claim to serve later versions of Python or of its framework."""

import json
import re
import sys
from fnmatch import fnmatch
from pathlib import Path

from wheelkiln.errors import WheelkilnError
from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import Cell
from wheelkiln.system import process
from wheelkiln.system.excerpt import excerpt
from wheelkiln.wheels.binaries import Binary, imported_symbols
from wheelkiln.wheels.filenames import read_requirements
from wheelkiln.wheels.portability import serves_later_frameworks

from .base import NO_BINARIES, Finding, Subject, failed

_SYMBOLS_SHOWN = 5


def check_stable_abis(subject: Subject) -> Finding:
    """No binary uses more of Python or the framework than the tag and requirements promise."""
    wheel, axis = subject.wheel, subject.target.cell.framework
    is_abi3 = wheel.name.abi == "abi3"
    if not wheel.binaries:
        return NO_BINARIES
    if is_abi3 and (problem := _limited_api_problem(wheel.path)):
        return failed(problem)

    framework = subject.framework
    claims_later = axis and serves_later_frameworks(read_requirements(wheel.path), axis)
    if not (axis and claims_later and framework and framework.stable_symbols):
        return Finding() if is_abi3 else Finding("skipped", "the wheel claims no stable ABI")
    for binary in wheel.binaries:
        if problem := framework.audit_stable_abi(binary.path, axis.minor):
            return failed(
                f"the wheel allows {axis.name} {axis.minor} and later, but {binary.name} "
                f"{problem}. Remove that call, or give the package an upper bound on {axis.name}."
            )
    return Finding()


def framework_use(binaries: list[Binary], cell: Cell) -> str | None:
    """Return a library or a symbol of the cell's framework that the binaries use, or None."""
    framework = framework_of(cell)
    if not framework:
        return None
    patterns = list(filter(None, [framework.stable_symbols, framework.unstable_symbols]))
    for name in (name for binary in binaries for name in binary.needed):
        if any(fnmatch(name, pattern) for pattern in framework.provided_libraries):
            return name
    symbols = sorted(imported_symbols(binaries)) if patterns else []
    return next((name for name in symbols if any(re.search(p, name) for p in patterns)), None)


def _limited_api_problem(wheel: Path) -> str | None:
    finished = process.query([sys.executable, "-P", "-m", "abi3audit", "--report", wheel])
    try:
        [audited] = json.loads(finished.output)["specs"].values()
    except ValueError:
        raise WheelkilnError(f"abi3audit failed:\n{excerpt(finished.errors)}") from None
    for binary in audited["wheel"]:
        result = binary["result"]
        if names := sorted(result["non_abi3_symbols"]):
            return (
                f"the wheel is tagged abi3, but {binary['name']} uses "
                f"{', '.join(names[:_SYMBOLS_SHOWN])}, outside Python's stable ABI. Define "
                "Py_LIMITED_API, so that the compiler finds such calls, or remove the tag."
            )
        if not result["is_abi3_baseline_compatible"]:
            names = sorted(result["future_abi3_objects"])[:_SYMBOLS_SHOWN]
            return (
                f"the wheel is tagged for Python {result['baseline']} and later, but "
                f"{binary['name']} uses {', '.join(names)}, and so needs {result['computed']}. "
                "Raise the version in the wheel's tag."
            )
    return None
