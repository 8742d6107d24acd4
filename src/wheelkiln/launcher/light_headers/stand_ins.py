"""Writes the headers that hide unneeded ones, and puts them on a command's include path.

A stand-in for one of torch's headers has its directives and none of its code. So every macro is
still defined, and every system header still included, in the same order. An umbrella that is needed
keeps its code, and loses only the includes of operator headers that would add nothing.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ..arguments import Command
from ..options import SEARCH_PATH, Option
from ..paths import PathMap
from ..store import make_key
from .headers import ONCE, Headers

# The same for every Python, so that the compile is too. Python.h selects glibc's 64-bit file
# functions, and <math.h> and <stdlib.h> decide whether `abs(1.5)` is 1.5 or 1.
_PYTHON_H = """#pragma once
#ifndef _FILE_OFFSET_BITS
#define _FILE_OFFSET_BITS 64
#endif
#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>
"""
_CHANGES_A_MACRO = re.compile(r"\s*#\s*(?:define|undef|pragma\s+(?:push|pop)_macro)")
# The real header has passed its own tests, and its other pragmas are about its code.
_LEFT_OUT = re.compile(r"\s*#\s*(?:error|warning|pragma(?!\s+(?:push|pop)_macro))")


def write_stand_ins(
    folder: str, headers: Headers, needed: set[str], opened: Mapping[str, set[str]]
) -> None:
    """Write the stand-ins, each at `folder` plus its header's fixed name.

    `opened` has the headers that each file opened when the real ones were preprocessed.
    """
    for file, text in _stand_ins(headers, needed, opened):
        os.makedirs(os.path.dirname(folder + file), exist_ok=True)
        with open(folder + file, "w", encoding="latin-1") as stream:
            stream.write(text)


def _stand_ins(
    headers: Headers, needed: set[str], opened: Mapping[str, set[str]]
) -> Iterator[tuple[str, str]]:
    """Yield each header that gets a stand-in, and the stand-in's text."""
    python_half: set[str] = set()
    if needed.isdisjoint(headers.python):
        python_half = headers.python | headers.dependents(headers.python)
    skipped = _skipped_operators(headers, needed, opened)
    for file in (headers.torch | headers.python) - needed - skipped:
        if file not in python_half:
            yield file, _directives_only(headers, file, skipped)
        else:
            yield file, _PYTHON_H if file.endswith("/Python.h") else "#include <Python.h>\n"
    for file in headers.umbrellas & needed:
        if not skipped.isdisjoint(headers.includes(file)):
            yield file, _without_includes(headers, file, skipped)
    for twin, first in headers.twins.items():
        yield twin, f"#include <{os.path.relpath(first, headers.root)}>\n"


def _skipped_operators(
    headers: Headers, needed: set[str], opened: Mapping[str, set[str]]
) -> set[str]:
    """Return the unneeded operator headers that define no macro, and open only each other.

    Their stand-ins would do nothing. There are thousands, and gcc takes longer over each header
    the more it has opened, so no stand-in includes them.
    """
    skipped = {
        file
        for file in headers.operators - needed
        if not any(_CHANGES_A_MACRO.match(directive) for _, directive in headers.directives(file))
    }
    while kept := {file for file in skipped if not skipped.issuperset(opened.get(file, ()))}:
        skipped -= kept
    return skipped


def _includes_only(headers: Headers, file: str, directive: str, skipped: set[str]) -> bool:
    """Return whether a directive is an `#include` that can only mean a skipped header."""
    named = headers.named_by(file, directive)
    return bool(named) and skipped.issuperset(named)


def _without_includes(headers: Headers, file: str, skipped: set[str]) -> str:
    """Return a header's whole source, with blank lines where it includes a skipped header."""
    lines = headers.source(file).split("\n")
    for number, directive in headers.directives(file):
        if _includes_only(headers, file, directive, skipped):
            length = directive.count("\n") + 1
            lines[number : number + length] = [""] * length
    return "\n".join(lines)


def _directives_only(headers: Headers, file: str, skipped: set[str]) -> str:
    """Return a header's directives, each on its own line, so that warnings name the right ones."""
    lines: list[str] = []
    is_included_once = False
    for number, directive in headers.directives(file):
        is_included_once = is_included_once or bool(ONCE.match(directive))
        if not (_LEFT_OUT.match(directive) or _includes_only(headers, file, directive, skipped)):
            lines += [""] * (number - len(lines)) + directive.split("\n")
    text = "\n".join(lines) + "\n"
    if not is_included_once:
        return text
    # Under `#pragma once`, gcc would take stand-ins with the same directives for one file.
    guard = f"WHEELKILN_{make_key(file)[:16]}"
    return f"#ifndef {guard}\n#define {guard}\n#line 1\n{text}#endif\n"


def with_stand_ins(command: Command, folder: str, paths: PathMap) -> Command:
    """Return a command that searches each folder of stand-ins just before the real one."""
    options = []
    for option in command.options:
        if option.name not in SEARCH_PATH:
            options.append(option)
            continue
        for real in option.value.split(",") if command.tool == "nvcc" else [option.value]:
            mirror = folder + os.path.normpath(paths.fixed(real))
            for value in [mirror, real] if os.path.isdir(mirror) else [real]:
                options.append(Option(option.name, value, (option.name, value)))
    return replace(command, options=options)
