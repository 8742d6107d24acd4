"""The fixed sets of torch's headers that may be left out, and the names that rule each out."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from ..context import Uncacheable
from ..identity import file_digest
from ..paths import CUDA, GCC, TOOLKIT
from ..store import digest
from .text import Piece

AUDITS = os.path.join(os.path.dirname(__file__), "audits")
# An audit doesn't list these thousands of generated headers. None is left out.
OPERATORS = "ATen/ops/"
_UMBRELLA = "/torch/csrc/api/include/torch/all.h"
_TOOLCHAIN = (f"{CUDA}/", f"{GCC}/", f"{TOOLKIT}/", "/usr/include/", "/usr/lib/gcc/")
# https://docs.python.org/3/c-api/intro.html#include-files
PYTHONS_NAME = re.compile(r"_?Py|_object$")
_LASTING_PRAGMA = re.compile(rb"\n\s*#pragma (?!GCC diagnostic|nv_diag)(.*)")
_TOKEN = re.compile(
    rb'(?:u8|[uUL])?R"([^\s()\\]{0,16})\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|\'\\?"\''
    # A name after a dot is a member's. One after an arrow may be a return type.
    rb"|\.\.\.|\.\s*\w+\b(?!\s*::)"
    rb"|namespace\b(?=(?P<namespaces>[^;{]*))|(?P<name>\w+)(?P<scope>\s*::)?",
    re.DOTALL,
)


class Cut(NamedTuple):
    """Headers that can be left out together."""

    files: frozenset[str]
    has_python: bool
    names: dict[str, list[str]]
    """What they declare, by the namespace that code must name to find it; "" if it need not."""
    not_pythons: list[str]
    """Classes of torch's that stay, and whose names start as Python's do."""

    def name_used_in(self, used: set[str]) -> str | None:
        """Return one of the `used` names that may mean something else without these headers."""
        found = {
            name
            for namespace, names in self.names.items()
            if not namespace or namespace in used
            for name in used.intersection(names)
        }
        if self.has_python:
            found.update(filter(PYTHONS_NAME.match, used.difference(self.not_pythons)))
        return min(found, default=None)

    def remove_from(self, pieces: list[Piece]) -> list[Piece]:
        """Return the pieces that are left, with no trace of these files among their includers."""
        left = []
        for includers, neighbours in groupby(pieces, lambda piece: piece.includers):
            staying = tuple(place for place in includers if place.file not in self.files)
            for place, _, text in neighbours:
                if place.file not in self.files:
                    left.append(Piece(place, staying, text))
                elif pragma := _LASTING_PRAGMA.search(text):
                    raise Uncacheable(f"{place.file} has #pragma {os.fsdecode(pragma[1])}")
        return left


def torch_root(files: Iterable[str]) -> str | None:
    """Return the folder of torch's headers, if its C++ API is among the `files` that were read."""
    found = (file for file in map(os.path.normpath, files) if file.endswith(_UMBRELLA))
    return next((file[: -len(_UMBRELLA)] for file in found), None)


def digest_of_headers(root: str) -> str:
    """Return a digest of every header, by which their audit is found."""
    files = sorted(os.path.join(top, name) for top, _, names in os.walk(root) for name in names)
    listing = "".join(f"{file[len(root) :]} {file_digest(file)}\n" for file in files)
    return digest(os.fsencode(listing))[:32]


class Audit:
    """What an audit found for one torch. Raises Uncacheable if that torch has had none."""

    def __init__(self, folder: str, root: str, real_root: str, files: Iterable[str]) -> None:
        folder, end = folder or AUDITS, f"-{digest_of_headers(real_root)}.json"
        name = next((name for name in os.listdir(folder) if name.endswith(end)), None)
        if name is None:
            raise Uncacheable("this torch's headers have not been audited")
        with open(os.path.join(folder, name), encoding="utf-8") as file:
            record = json.load(file)

        read = set(map(os.path.normpath, files))
        folders = [os.path.dirname(file) + "/" for file in read if file.endswith("/Python.h")]
        python = {file for file in read if file.startswith((*folders, f"{root}/pybind11/"))}
        self.cuts = [
            Cut(
                frozenset(f"{root}/{file}" for file in cut["files"]).union(
                    python if cut["python"] else ()
                ),
                cut["python"],
                cut["names"],
                cut["not_pythons"],
            )
            for cut in record["cuts"]
        ]
        """The largest comes first."""
        self._known = python.union(f"{root}/{file}" for file in record["audited"])
        self._known_folders = (f"{root}/{OPERATORS}", *_TOOLCHAIN)

    def covers(self, file: str) -> bool:
        """Return whether a file is known to mean the same under every cut that keeps it."""
        return file in self._known or file.startswith(self._known_folders)


def names_in(code: bytes) -> set[str]:
    """Return the names in preprocessed code, but for members'. A namespace's also ends in `::`."""
    names = set()
    for token in _TOKEN.finditer(code):
        if token["name"]:
            names.add(token["name"])
        if token["scope"]:
            names.add(token["name"] + b"::")
        names.update(name + b"::" for name in re.findall(rb"\w+", token["namespaces"] or b""))
    return set(map(os.fsdecode, names))
