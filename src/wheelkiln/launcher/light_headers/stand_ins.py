"""Writes the headers that hide unneeded ones, and puts them on a command's include path.

A stand-in for one of torch's headers has its directives and none of its code. So every macro is
still defined, and every system header still included, in the same order.
"""

from __future__ import annotations

import os
import re
from dataclasses import replace

from ..arguments import Command
from ..options import SEARCH_PATH, Option
from ..paths import PathMap
from ..store import make_key
from .headers import Headers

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
_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")
# The real header has passed its own tests, and its other pragmas are about its code.
_LEFT_OUT = re.compile(r"\s*#\s*(?:error|warning|pragma(?!\s+(?:push|pop)_macro))")


def write_stand_ins(folder: str, headers: Headers, needed: set[str]) -> None:
    """Write a stand-in for each header that is not needed, at `folder` plus its fixed name."""
    python_half: set[str] = set()
    if needed.isdisjoint(headers.python):
        python_half = headers.python | headers.dependents(headers.python)
    for file in (headers.torch | headers.python) - needed:
        if file not in python_half:
            text = _directives_only(headers, file)
        elif file.endswith("/Python.h"):
            text = _PYTHON_H
        else:
            text = "#include <Python.h>\n"
        os.makedirs(os.path.dirname(folder + file), exist_ok=True)
        with open(folder + file, "w", encoding="latin-1") as stream:
            stream.write(text)


def _directives_only(headers: Headers, file: str) -> str:
    """Return a header's directives, each on its own line, so that warnings name the right ones."""
    lines: list[str] = []
    is_included_once = False
    for number, directive in headers.directives(file):
        is_included_once = is_included_once or bool(_ONCE.match(directive))
        if not _LEFT_OUT.match(directive):
            lines += [""] * (number - len(lines)) + directive.split("\n")
    text = "\n".join(lines) + "\n"
    if not is_included_once:
        return text
    # Under `#pragma once`, gcc would compare thousands of files of one size and age in pairs.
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
