"""Splits preprocessed text by the file that it came from, and joins some of it again.

The markers are described at https://gcc.gnu.org/onlinedocs/cpp/Preprocessor-Output.html
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ..paths import MARKED_NAME

_MARKER = re.compile(rb'\n# (\d+) "(%s)"( [12])?((?: \d)*)(?=\n|\Z)' % MARKED_NAME)
_ENTERS, _RETURNS = b" 1", b" 2"


class Place(NamedTuple):
    """A line of a file, as a marker spells it."""

    name: bytes
    line: int
    flags: bytes

    @property
    def file(self) -> str:
        """The file's path."""
        return _path(self.name)

    def marker(self, move: bytes = b"") -> bytes:
        """Return the line that puts the compiler here."""
        return b'\n# %d "%s"%s%s' % (self.line, self.name, move, self.flags)


class Piece(NamedTuple):
    """The text between two markers."""

    place: Place
    includers: tuple[Place, ...]
    """The `#include` lines that led here, from the outermost."""
    text: bytes


@lru_cache(maxsize=None)
def _path(name: bytes) -> str:
    return os.path.normpath(os.fsdecode(re.sub(rb"\\(.)", rb"\1", name)))


def split(text: bytes) -> list[Piece]:
    """Return the first piece of a text, which names the source file, and all that have code."""
    parts = _MARKER.split(b"\n" + text)[1:]
    pieces: list[Piece] = []
    includers: tuple[Place, ...] = ()
    end = Place(b"", 0, b"")
    for line, name, move, flags, code in zip(*(parts[index::5] for index in range(5))):
        if move == _ENTERS:
            includers = (*includers, end)
        elif move == _RETURNS:
            includers = includers[:-1]
        if code.strip() or not pieces:
            pieces.append(Piece(Place(name, int(line), flags), includers, code))
        end = Place(name, int(line) + code.count(b"\n"), flags)
    return pieces


def join(pieces: Iterable[Piece]) -> bytes:
    """Return the text of some pieces, with markers that nest as their includers do."""
    parts = []
    entered: tuple[Place, ...] = ()
    for place, includers, code in pieces:
        while entered != includers[: len(entered)]:
            parts.append(entered[-1].marker(_RETURNS))
            entered = entered[:-1]
        for outer, inner in zip(includers[len(entered) :], [*includers, place][len(entered) + 1 :]):
            parts += [outer.marker(), inner.marker(_ENTERS)]
        entered = includers
        parts += [place.marker(), code]
    return b"".join(parts)[1:] + b"\n"
