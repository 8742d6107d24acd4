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
_OPERATORS_FOLDER = "ATen/ops"
_TORCH_FOLDERS = ("ATen", "c10", "caffe2", "torch")
_TOOLCHAIN = (CUDA, GCC, TOOLKIT, "/usr/include", "/usr/lib/gcc")
_COMMENT_OR_LITERAL = r'/\*.*?\*/|//(?:[^\\\n]|\\.)*|R"(\w*)\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|\'\\?"\''
_DIRECTIVE = re.compile(
    rf'{_COMMENT_OR_LITERAL}|\n([ \t]*#(?:[^\\\n/"]+|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"|\\\r?.|[/"])*)',
    re.DOTALL,
)
_INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')
ONCE = re.compile(r"\s*#\s*pragma\s+once\b")


def torch_root(files: Iterable[str]) -> str | None:
    """Return the folder of torch's headers if one of its umbrellas is among `files`."""
    found = (file for file in files if file.endswith(_ALL_OPERATORS))
    return next((os.path.normpath(file[: -len(_ALL_OPERATORS)]) for file in found), None)


class Headers:
    """The files that a source file's preprocessor passes read, by their fixed names."""

    def __init__(self, text: Preprocessed, paths: PathMap, root: str) -> None:
        self.root = root
        self._paths = paths
        self._sources: dict[str, str] = {}
        self._directives: dict[str, list[tuple[int, str]]] = {}
        self._includes: dict[str, set[str]] = {}
        self.files = set(map(os.path.normpath, text.files))
        self.torch = self._below(f"{root}/{folder}" for folder in _TORCH_FOLDERS)
        python = [os.path.dirname(file) for file in self.files if file.endswith("/Python.h")]
        self.python = self._below([*python, f"{root}/pybind11"])
        """Python's headers, and those of torch's copy of pybind11."""
        self.toolchain = self._below(_TOOLCHAIN) - self.torch - self.python
        self.twins = self._find_twins()
        """Maps each of torch's headers that repeats another to the one that stands for both."""
        self.files.update(self.twins, self.twins.values())
        self.torch = self.torch.union(self.twins.values()).difference(self.twins)
        self.umbrellas = {file for file in self.torch if file.endswith(_UMBRELLAS)}
        self.operators = self._below([f"{root}/{_OPERATORS_FOLDER}"]) & self.torch
        """The headers for one operator each, which are most of torch's."""
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for folder in map(os.path.normpath, text.folders):
            for file in self._below([folder]):
                self._by_name[file[len(folder) + 1 :]].append(file)

    def _find_twins(self) -> dict[str, str]:
        """Map each `#pragma once` header to the first by name that has the same source.

        gcc skips a twin only if both were written in the same second. So which of them it read
        differs from one install of torch to the next, and must not show in the light text.
        """
        includers = self.files - self.toolchain - self.python
        directives = {text for file in includers for _, text in self.directives(file)}
        names = [match[2] for match in map(_INCLUDE.match, directives) if match]
        names = [name for name in names if name.partition("/")[0] in _TORCH_FOLDERS]
        unread = {os.path.normpath(f"{self.root}/{name}") for name in names} - self.files
        unread = {file for file in unread if os.path.isfile(self._paths.real(file))}
        groups: dict[str, list[str]] = defaultdict(list)
        for file in sorted(self.torch | unread):
            groups[self.source(file)].append(file)
        return {
            twin: first
            for first, *others in groups.values()
            for twin in others
            if any(ONCE.match(directive) for _, directive in self.directives(first))
            if not self.torch.isdisjoint([first, *others])
        }

    def _below(self, folders: Iterable[str]) -> set[str]:
        prefixes = tuple(folder + "/" for folder in folders)
        return {file for file in self.files if file.startswith(prefixes)}

    def source(self, file: str) -> str:
        """Return a file's contents, as one character for each byte."""
        if file not in self._sources:
            with open(self._paths.real(file), encoding="latin-1") as stream:
                self._sources[file] = stream.read()
        return self._sources[file]

    def directives(self, file: str) -> list[tuple[int, str]]:
        """Return a file's preprocessor directives, each with the number of lines before it."""
        if file not in self._directives:
            source = "\n" + self.source(file)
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
            named = {n for _, text in self.directives(file) for n in self.named_by(file, text)}
            self._includes[file] = (named & self.torch) | (named & self.python)
        return self._includes[file]

    def named_by(self, file: str, directive: str) -> list[str]:
        """Return the headers that one of a file's directives may include."""
        match = _INCLUDE.match(directive)
        if not match:
            return []
        named = self._by_name.get(match[2], [])
        if match[1] == '"':
            beside = os.path.normpath(f"{os.path.dirname(file)}/{match[2]}")
            named = [*named, beside] if beside in self.files else named
        return [self.twins.get(header, header) for header in named]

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
