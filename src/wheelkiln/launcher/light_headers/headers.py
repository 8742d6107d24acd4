"""The headers that one file read: which are torch's or Python's, and which includes which."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from ..paths import CUDA, GCC, TOOLKIT, PathMap
from ..preprocess import Preprocessed

# Every one of torch's umbrellas leads to this header.
_ALL_OPERATORS = "/ATen/Functions.h"
# A header that includes one of these needs only the parts of it that it names.
_UMBRELLAS = (
    *(_ALL_OPERATORS, "/ATen/ATen.h", "/ATen/NativeFunctions.h", "/ATen/Operators.h"),
    *("/torch/all.h", "/torch/extension.h", "/torch/python.h", "/torch/script.h"),
    *("/torch/torch.h", "/torch/types.h", "/torch/utils.h"),
)
_TORCH_FOLDERS = ("ATen", "c10", "caffe2", "torch")
_TOOLCHAIN = (CUDA, GCC, TOOLKIT, "/usr/include", "/usr/lib/gcc")
_COMMENT_OR_LITERAL = r'/\*.*?\*/|//(?:[^\\\n]|\\.)*|R"(\w*)\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|\'\\?"\''
_DIRECTIVE = re.compile(
    rf'{_COMMENT_OR_LITERAL}|\n([ \t]*#(?:[^\\\n/"]+|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|\\\r?.|[/"])*)',
    re.DOTALL,
)
_INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')


def torch_root(files: Iterable[str]) -> str | None:
    """Return the folder of torch's headers if one of its umbrellas is among `files`."""
    found = (file for file in files if file.endswith(_ALL_OPERATORS))
    return next((os.path.normpath(file[: -len(_ALL_OPERATORS)]) for file in found), None)


class Headers:
    """The files that a source file's preprocessor passes read, by their fixed names."""

    def __init__(self, text: Preprocessed, paths: PathMap, root: str) -> None:
        self._paths = paths
        self._directives: dict[str, list[tuple[int, str]]] = {}
        self._includes: dict[str, set[str]] = {}
        self.files = set(map(os.path.normpath, text.files))
        self.torch = self._below(f"{root}/{folder}" for folder in _TORCH_FOLDERS)
        python = [os.path.dirname(file) for file in self.files if file.endswith("/Python.h")]
        self.python = self._below([*python, f"{root}/pybind11"])
        """Python's headers, and those of torch's copy of pybind11."""
        self.toolchain = self._below(_TOOLCHAIN) - self.torch - self.python
        self.umbrellas = {file for file in self.torch if file.endswith(_UMBRELLAS)}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for folder in map(os.path.normpath, text.folders):
            for file in self._below([folder]):
                self._by_name[file[len(folder) + 1 :]].append(file)

    def _below(self, folders: Iterable[str]) -> set[str]:
        prefixes = tuple(folder + "/" for folder in folders)
        return {file for file in self.files if file.startswith(prefixes)}

    def directives(self, file: str) -> list[tuple[int, str]]:
        """Return a file's preprocessor directives, each with the number of lines before it."""
        if file not in self._directives:
            with open(self._paths.real(file), encoding="latin-1") as stream:
                source = "\n" + stream.read()
            found, line, counted_to = [], -1, 0
            for match in _DIRECTIVE.finditer(source):
                if match[2]:
                    line += source.count("\n", counted_to, match.start(2))
                    counted_to = match.start(2)
                    found.append((line, match[2]))
            self._directives[file] = found
        return self._directives[file]

    def includes(self, file: str) -> set[str]:
        """Return the headers of torch and Python that a file includes, under any condition."""
        if file not in self._includes:
            named: set[str] = set()
            for _, directive in self.directives(file):
                if match := _INCLUDE.match(directive):
                    named.update(self._by_name.get(match[2], ()))
                    if match[1] == '"':
                        named.add(os.path.normpath(f"{os.path.dirname(file)}/{match[2]}"))
            self._includes[file] = (named & self.torch) | (named & self.python)
        return self._includes[file]

    def reached_from(self, files: Iterable[str], follows: Callable[[str], bool]) -> set[str]:
        """Return `files` and all that they include, looking only into files that `follows`."""
        reached = pending = set(files)
        while pending:
            pending = {new for old in filter(follows, pending) for new in self.includes(old)}
            pending -= reached
            reached = reached | pending
        return reached

    def dependents(self, targets: set[str]) -> set[str]:
        """Return torch's headers that include one of `targets`, other than through an umbrella."""
        found: set[str] = set()
        while targets:
            others = self.torch - self.umbrellas - found
            targets = {file for file in others if not targets.isdisjoint(self.includes(file))}
            found |= targets
        return found
