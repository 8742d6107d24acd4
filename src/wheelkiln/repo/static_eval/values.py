"""The kinds of value that evaluation gives, besides plain data."""

import ast
import io
import re
from collections import ChainMap
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

Scope = ChainMap[str, Any]

UNKNOWN: Any = object()
"""A value that only running the code could tell."""

MAX_SIZE = 4_000_000
"""The most characters in a value. With `_MAX_ITEMS`, it stops code that doubles a value."""
_MAX_ITEMS = 100_000
_PLAIN_TYPES = (str, bytes, int, float, type(None), slice)
_LIBRARY_TYPES = (PurePosixPath, io.StringIO, re.Pattern, re.Match)


class SourceFunction(msgspec.Struct, frozen=True):
    """A function that the project defines."""

    node: ast.FunctionDef
    scope: Scope
    defaults: dict[str, Any]


class SourceModule(msgspec.Struct, frozen=True):
    """A module or package of the project, which is read only when a name in it is used."""

    stem: Path
    """Its path without `.py` or `/__init__.py`."""


class LibraryName(msgspec.Struct, frozen=True):
    """A builtin, or something from outside the project, such as `os.path.join`."""

    name: str


class ImportedName(msgspec.Struct, frozen=True):
    """What `from module import name` binds. It is looked up only when it is used."""

    module: SourceModule | LibraryName
    name: str


class ModifiedObjects:
    """The mutable objects that code which could not be followed may have changed."""

    def __init__(self) -> None:
        # Holding each object keeps its id from being reused.
        self._by_id: dict[int, object] = {}

    def add(self, value: object) -> None:
        """Record that `value` may have changed."""
        self._by_id[id(value)] = value

    def __contains__(self, value: object) -> bool:
        return id(value) in self._by_id

    def is_data(self, value: object) -> bool:
        """Return whether `value`, and all that it holds, is known and may be computed with."""
        pending = [value]
        for _ in range(_MAX_ITEMS):
            if not pending:
                return True
            item = pending.pop()
            if item in self:
                return False
            if isinstance(item, tuple | list | dict):
                pending += item.values() if isinstance(item, dict) else item
            elif not isinstance(item, _PLAIN_TYPES + _LIBRARY_TYPES):
                return False
        return False
