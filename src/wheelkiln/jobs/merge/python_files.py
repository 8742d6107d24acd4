"""Writes the Python code of a merged wheel: its selector, and the lines that call it."""

import codecs
import io
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from pprint import pformat

from wheelkiln.accelerators.cuda import spec as cuda
from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import CPU
from wheelkiln.system.files import read_text
from wheelkiln.wheels.filenames import WheelName
from wheelkiln.wheels.merged import cuda_variable, selector_name

from .variants import Variant

_SELECTOR = Path(__file__).with_name("scripts") / "selector.py"
_FUTURE_IMPORT = "from __future__ import annotations\n"
_NOT_CODE = (tokenize.ENCODING, tokenize.COMMENT, tokenize.NL)


def selector_source(variants: Sequence[Variant]) -> str:
    """Return the source of the package that chooses among these variants when it is imported."""
    filename, framework = variants[0].filename, framework_of(variants[0].cell)
    names = [framework.name, *framework.other_packages] if framework else []
    wheel = {
        "package": WheelName.of(filename).project.replace("_", "-"),
        "variable": cuda_variable(filename),
        "framework": [name.replace("-", "_") for name in names],
        "builds": list(map(_describe, variants)),
    }
    script = framework.cuda_script if framework else None
    parts = [read_text(_SELECTOR)]
    for part in filter(None, [script, cuda.DRIVER_SCRIPT]):
        parts.append(read_text(part).partition(_FUTURE_IMPORT)[2])
    find_cuda = "framework_cuda" if script else "None"
    parts.append(f"\n\nWHEEL = {pformat(wheel, sort_dicts=False)}\n")
    parts.append(f"announce(choose(WHEEL, {find_cuda}, driver_cuda))\n")
    return "".join(parts)


def _describe(variant: Variant) -> tuple[str, str, str, bool]:
    """Return the arguments of the selector's `HeldBuild`."""
    cell = variant.cell
    version = cell.framework.minor if cell.framework else ""
    return variant.name, version, CPU if cell.is_cpu else cell.cuda or "", variant.and_later


def dispatcher_source(filename: str, files: dict[str, str]) -> str:
    """Return a module that runs the chosen variant's copy of itself. `files` names the copies."""
    return (
        "# This module differs between the builds in this wheel. The chosen one's copy runs here.\n"
        f"__import__({selector_name(filename)!r}).run_source(globals(), {files!r})\n"
    )


def entry_modules(files: Sequence[str]) -> list[str]:
    """Return the Python files that can be the first of a wheel to run.

    These are the outermost `__init__.py` files, and the modules that are in no regular package.
    """
    paths = [PurePosixPath(file) for file in files if file.endswith(".py")]
    packages = {path.parent for path in paths if path.name == "__init__.py"}
    entries = []
    for path in paths:
        around = path.parents[1:] if path.name == "__init__.py" else path.parents
        is_importable = all(part.isidentifier() for part in path.with_suffix("").parts)
        if is_importable and packages.isdisjoint(around):
            entries.append(str(path))
    return entries


def with_selector_import(source: bytes, filename: str) -> bytes:
    """Return a module's source with an import of the selector, as early as Python allows."""
    lines = source.removeprefix(codecs.BOM_UTF8).splitlines()
    comment = "chooses this wheel's binaries"
    position = _lines_of_preamble(b"\n".join([*lines, b""]))
    lines.insert(position, f"__import__({selector_name(filename)!r})  # {comment}".encode())
    return b"\n".join([*lines, b""])


def _lines_of_preamble(source: bytes) -> int:
    """Return the number of lines up to the end of the docstring and the `__future__` imports.

    This reads tokens and not a syntax tree, since the module may be for a newer Python than ours.
    """
    end, statement = 0, list[tokenize.TokenInfo]()
    with suppress(SyntaxError, tokenize.TokenError, UnicodeError):
        for token in tokenize.tokenize(io.BytesIO(source).readline):
            if token.type == tokenize.NEWLINE and statement:
                end, statement = token.end[0], []
            elif token.type not in _NOT_CODE:
                statement.append(token)
                if not _may_be_preamble(statement, is_first=end == 0):
                    # Comments before the first statement may declare the file's encoding.
                    return end or statement[0].start[0] - 1
    return end


def _may_be_preamble(start: list[tokenize.TokenInfo], *, is_first: bool) -> bool:
    """Return whether a statement that starts with these tokens may have to stay at the top."""
    words = [token.string for token in start[:2]]
    opening = next((token for token in start if token.string != "("), None)
    is_docstring = is_first and (opening is None or opening.type == tokenize.STRING)
    return is_docstring or words == ["from", "__future__"][: len(words)]
