"""Writes the Python code of a merged wheel: its selector, and the modules that call it."""

import re
import textwrap
import tokenize
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from pprint import pformat

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import CPU
from wheelkiln.system.files import read_text
from wheelkiln.wheels.filenames import WheelName
from wheelkiln.wheels.merged import cuda_variable

from .variants import Variant

_SELECTOR = Path(__file__).with_name("scripts") / "selector.py"
_FUTURE_IMPORT = "from __future__ import annotations\n"


def selector_source(variants: Sequence[Variant], first_modules: Iterable[str]) -> str:
    """Return the source of the package that chooses among these variants when it is imported."""
    filename, framework = variants[0].filename, framework_of(variants[0].cell)
    names = [framework.name, *framework.other_packages] if framework else []
    wheel = {
        "package": WheelName.of(filename).project.replace("_", "-"),
        "variable": cuda_variable(filename),
        "framework": [name.replace("-", "_") for name in names],
        "builds": list(map(_describe, variants)),
        "modules": sorted(set(first_modules)),
    }
    script = framework.cuda_script if framework else None
    parts = [read_text(_SELECTOR)]
    for part in filter(None, [script, cuda.DRIVER_SCRIPT]):
        parts.append(read_text(part).partition(_FUTURE_IMPORT)[2])
    find_cuda = "framework_cuda" if script else "None"
    parts.append(f"\n\nWHEEL = {pformat(wheel, sort_dicts=False)}\n")
    parts.append(f"chosen = use(choose(WHEEL, {find_cuda}, Driver()), WHEEL['modules'])\n")
    return "".join(parts)


def _describe(variant: Variant) -> dict[str, object]:
    """Return the arguments of the selector's `HeldBuild`."""
    cell = variant.cell
    return {
        "name": variant.name,
        "version": cell.framework.minor if cell.framework else "",
        "cuda": CPU if cell.is_cpu else cell.cuda or "",
        "and_later": variant.and_later,
        "cubins": variant.runs_on.cubins,
        "ptx": variant.runs_on.ptx,
        "cxx11_abi": variant.cxx11_abi,
    }


def redirect_source(selector: str, module: str, original: Path | None) -> str:
    """Return a module that becomes the chosen variant's module of the same name.

    The original's text follows where it never runs, so that editors and type checkers read it.
    """
    source = (
        "# This wheel holds several builds, and the chosen one's module runs in place of this.\n"
        "# What is indented below never runs. It is for editors and type checkers.\n"
        f"if __import__({selector!r}).chosen.become({module!r}, globals()):\n"
        "        pass\n"
    )
    if original:
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            with tokenize.open(original) as file:
                text = re.sub(r"(?m)^from __future__ import (?:\([^)]*\)|.*)", "", file.read())
            # Eight spaces are as wide as a tab, so either kind of indentation stays consistent.
            whole = source + textwrap.indent(text, " " * 8)
            compile(whole, module, "exec", dont_inherit=True)
            return whole
    return source
