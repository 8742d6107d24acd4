"""Moves the flags that nvcc takes from variables and options files to its command line.

There they enter the cache key, and are rewritten like any other flag. nvcc's rules for quotes are
its own, so text that has any is left for nvcc to read, apart from quotes around a search path.
"""

from __future__ import annotations

import os
import re
import shlex

from .options import parse

_PREPENDED, _APPENDED = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"
_QUOTED_PATH = re.compile(r"""(?<!\S)(?:-I|-L|-isystem[= ])?"/[^"'\\]*"(?!\S)""")
_QUOTE = re.compile(r"""["'\\]""")


def with_hidden_flags(words: list[str]) -> tuple[list[str], bool]:
    """Return all of a command's words, and whether any flags were left where they are.

    The variables that were read are removed from the environment.
    """
    words = [*_take(_PREPENDED), *words, *_take(_APPENDED)]
    if os.environ.get("NVCC_CCBIN") and all(o.name != "-ccbin" for o in parse("nvcc", words)):
        words += ["-ccbin", os.environ["NVCC_CCBIN"]]
    words = _expand_files(words, ())
    has_file = any(option.name == "-optf" for option in parse("nvcc", words))
    return words, has_file or _PREPENDED in os.environ or _APPENDED in os.environ


def _take(variable: str) -> list[str]:
    if _QUOTE.search(os.environ.get(variable, "")):
        return []
    return os.environ.pop(variable, "").split()


def _expand_files(words: list[str], enclosing: tuple[str, ...]) -> list[str]:
    """Replace each `--options-file` with the words in its files, recursively."""
    expanded: list[str] = []
    for option in parse("nvcc", words):
        if option.name != "-optf":
            expanded += option.words
            continue
        for path in option.value.split(","):
            found = None if path in enclosing else _read(path)
            if found is None:
                expanded += ["-optf", path]
            else:
                expanded += _expand_files(found, (*enclosing, path))
    return expanded


def _read(path: str) -> list[str] | None:
    """Return the words in an options file, or None if nvcc must read it."""
    try:
        with open(path, "rb") as file:
            text = os.fsdecode(file.read())
    except OSError:
        return None
    return None if _QUOTE.search(_QUOTED_PATH.sub("", text)) else shlex.split(text)
