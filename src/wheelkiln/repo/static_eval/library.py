"""The functions and methods that evaluation may call. None of them changes anything outside."""

import ast
import io
import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.system.files import decode_text

CONSTANTS: dict[str, Any] = {
    **{f"re.{name}": flag for name, flag in re.RegexFlag.__members__.items() if name != "DEBUG"},
    "os.sep": "/",
    "os.path.sep": "/",
    "os.curdir": ".",
    "os.pardir": "..",
    # This is how setuptools runs setup.py to build a wheel.
    "sys.argv": ("setup.py", "bdist_wheel"),
}
_SEARCHES = ("search", "match", "fullmatch", "findall", "sub", "split")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (str, int, bool, len, tuple, list)},
    **{f"re.{name}": getattr(re, name) for name in (*_SEARCHES, "compile")},
    **{f"os.path.{name}": getattr(os.path, name) for name in ("join", "dirname", "basename")},
    "filter": lambda *arguments: list(filter(*arguments)),
    # `exec` takes source text too, so compiling it can be left out.
    "compile": lambda source, *_, **__: source,
    "ast.literal_eval": ast.literal_eval,
    "json.load": json.load,
    "json.loads": json.loads,
    "pathlib.Path": PurePosixPath,
}
_METHODS: dict[type, tuple[str, ...]] = {
    str: (
        *("join", "format", "replace", "lower", "upper", "startswith", "endswith"),
        *("strip", "lstrip", "rstrip", "removeprefix", "removesuffix"),
        *("split", "rsplit", "splitlines", "partition", "rpartition"),
    ),
    io.StringIO: ("read", "readline", "readlines"),
    PurePosixPath: ("joinpath", "with_name"),
    re.Pattern: _SEARCHES,
    re.Match: ("group", "groups", "groupdict"),
}


class SafeLibrary:
    """A part of the standard library that reads files from a snapshot, relative to `cwd`."""

    def __init__(self, files: Snapshot, cwd: Path, search_path: list[Path]) -> None:
        self._files, self._cwd = files, cwd
        self._functions: dict[str, Callable[..., Any]] = {
            **_FUNCTIONS,
            **dict.fromkeys(("open", "io.open", "codecs.open"), self._open),
            **dict.fromkeys(
                ("os.path.abspath", "os.path.realpath"), lambda path: str(self._absolute(path))
            ),
            "os.getcwd": lambda: str(cwd),
            "sys.path.insert": lambda index, path: search_path.insert(index, self._absolute(path)),
            "sys.path.append": lambda path: search_path.append(self._absolute(path)),
        }
        self._path_methods: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(("resolve", "absolute"), lambda p: PurePosixPath(self._absolute(p))),
            "open": self._open,
            "read_text": lambda path, *_, **__: self._open(path).read(),
        }

    def function(self, name: str) -> Callable[..., Any]:
        """Return the function with this dotted name, or raise `LookupError`."""
        return self._functions[name]

    def method(self, owner: Any, name: str) -> Callable[..., Any]:
        """Return a method of `owner`, or raise `LookupError`."""
        if name in _METHODS[type(owner)]:
            return partial(getattr(type(owner), name), owner)
        if isinstance(owner, PurePosixPath):
            return partial(self._path_methods[name], owner)
        raise LookupError(name)

    def source_file(self, path: str | PurePosixPath) -> Path:
        """Return the absolute path of a file that the code reads, or raise `LookupError`."""
        if not self._files.is_source(self._absolute(path)):
            raise LookupError(path)
        return self._absolute(path)

    def _absolute(self, path: str | PurePosixPath) -> Path:
        return Path(os.path.normpath(self._cwd / path))

    def _open(self, path: str | PurePosixPath, mode: str = "r", *_: Any, **__: Any) -> io.StringIO:
        if mode not in ("r", "rt"):
            raise ValueError(mode)
        data = self._files.read(self.source_file(path)) or b""
        return io.StringIO(decode_text(data), newline=None)
