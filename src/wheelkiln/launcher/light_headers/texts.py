"""Splits preprocessed text by the file that each part came from."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ..context import CompileContext
from ..paths import STAND_INS, is_below
from ..preprocess import Preprocessed

# The flag 1 says that the preprocessor has just opened the file.
_LINE_MARKER = re.compile(r'\n# \d+ "((?:[^"\\\n]|\\.)*)"( 1)?[ \d]*')
_ESCAPE = re.compile(r"\\(.)")


class FileTexts(NamedTuple):
    """What each file did in all the preprocessor passes, by the files' fixed names."""

    texts: dict[str, str]
    """What each file gave to the text. Passes that agree count once."""
    opened: dict[str, set[str]]
    """The headers that each file opened. Including a header again usually opens nothing."""


def split_by_file(
    context: CompileContext, text: Preprocessed, twins: Mapping[str, str]
) -> FileTexts:
    """Split a text. A stand-in counts as its header, and each of `twins` as the one it maps to."""

    @lru_cache(maxsize=None)
    def header_of(marked: str) -> str:
        file = os.path.normpath(context.paths.fixed(_ESCAPE.sub(r"\1", marked)))
        file = file[len(STAND_INS) :] if is_below(file, STAND_INS) else file
        return twins.get(file, file)

    versions: dict[str, dict[str, None]] = defaultdict(dict)
    opened: dict[str, set[str]] = defaultdict(set)
    for name in text.digests:
        _, *parts = _LINE_MARKER.split("\n" + os.fsdecode(context.read_scratch(name)))
        pieces, previous = defaultdict(list), ""
        for file, is_opened, piece in zip(parts[::3], parts[1::3], parts[2::3]):
            pieces[file].append(piece)
            if is_opened:
                opened[header_of(previous)].add(header_of(file))
            previous = file
        for file, some in pieces.items():
            versions[header_of(file)]["".join(some)] = None
    return FileTexts({file: "\n".join(found) for file, found in versions.items()}, dict(opened))
