"""Knowing, without running the preprocessor, that it would give the same text as last time.

The files that it read must be unchanged, and so must its searches: a new header can shadow an old
one, or flip a `__has_include`. So a record also lists every header name that those files mention,
and the state covers which of them exist in any folder that could be searched.
"""

from __future__ import annotations

import json
import os
import re
from typing import NamedTuple

from .paths import SOURCE, PathMap, is_below
from .store import Store, digest, make_key

_DIRECTIVE = re.compile(rb"(?:#|%:)(?:[^\n\\/]+|/\*.*?\*/|\\\r?\n|[\\/])*", re.DOTALL)
_NAMES = (re.compile(rb"<([^<>\n\0]+)>"), re.compile(rb'"([^"\n\0]+)"'))
_COMPUTED_PROBE = re.compile(rb'has_include(?:_next)?\s*\(\s*[^\s<"]', re.IGNORECASE)
_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_RECORDS_KEPT = 24


class Record(NamedTuple):
    """Every path in it is a fixed name."""

    files: list[str]
    folders: list[str]
    names: list[str]
    state: str
    object_key: str


class Inputs:
    """Reads each file and folder once, however many records mention it."""

    def __init__(self, paths: PathMap) -> None:
        self._paths = paths
        self._contents: dict[str, tuple[str, int]] = {}
        self._listings: dict[str, set[str]] = {}

    def state(self, files: list[str], folders: list[str], names: list[str]) -> str:
        contents = [self.content(file) for file in files]
        found = self.found(files, folders, names)
        # Under `#pragma once`, gcc silently skips a header that equals one it has read.
        sizes = {size for _, size in contents}
        unread = sorted(set(found).difference(files))
        twins = [self.content(f) for f in unread if os.path.getsize(self._paths.real(f)) in sizes]
        return make_key(contents, found, twins)

    def content(self, file: str) -> tuple[str, int]:
        if file not in self._contents:
            self.read(file)
        return self._contents[file]

    def read(self, file: str) -> bytes:
        with open(self._paths.real(file), "rb") as stream:
            data = stream.read()
        self._contents[file] = digest(data), len(data)
        return data

    def found(self, files: list[str], folders: list[str], names: list[str]) -> list[str]:
        by_first_part: dict[str, list[str]] = {}
        for name in names:
            by_first_part.setdefault(name.partition("/")[0], []).append(name)
        candidates = set(by_first_part.pop("", []))
        for folder in {*folders, *map(os.path.dirname, files)}:
            for part in self._listing(folder).intersection(by_first_part):
                candidates.update(f"{folder}/{name}" for name in by_first_part[part])
        return sorted(path for path in candidates if os.path.isfile(self._paths.real(path)))

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = {".", "..", *os.listdir(self._paths.real(folder))}
            except OSError:
                self._listings[folder] = set()
        return self._listings[folder]


def _load(store: Store, key: str) -> list[Record]:
    entry = store.get(key)
    return [Record(*fields) for fields in json.loads(entry["records"])] if entry else []


def find_record(store: Store, key: str, paths: PathMap) -> Record | None:
    inputs = Inputs(paths)
    for record in _load(store, key):
        try:
            if inputs.state(record.files, record.folders, record.names) == record.state:
                return record
        except OSError:
            continue
    return None


def add_record(store: Store, key: str, record: Record) -> None:
    others = [old for old in _load(store, key) if old.state != record.state]
    store.put(key, {"records": json.dumps([record, *others][:_RECORDS_KEPT]).encode()})


def make_record(
    paths: PathMap,
    files: list[str],
    folders: list[str],
    flags: list[str],
    started_ns: int,
    object_key: str,
) -> Record | None:
    """Describe a preprocessor run that has just ended; None if it can't be vouched for."""
    inputs = Inputs(paths)
    names = _mentioned(os.fsencode(" ".join(flags)))
    try:
        for file in files:
            text = inputs.read(file)
            if is_below(file, SOURCE) and _COMPUTED_PROBE.search(text):
                return None
            clock = _CLOCK.findall(text)
            if b"__TIMESTAMP__" in clock or (clock and "SOURCE_DATE_EPOCH" not in os.environ):
                return None
            names |= _mentioned(b"\n".join(_DIRECTIVE.findall(text)))
        # A name that a macro assembled shows only in the path that it led to.
        for folder in folders:
            names.update(f[len(folder) + 1 :] for f in files if f.startswith(folder + "/"))
        names.update(map(os.path.basename, files))
        listed = sorted(names)
        state = inputs.state(files, folders, listed)
        touched = {*files, *inputs.found(files, folders, listed)}
        if any(os.stat(paths.real(file)).st_ctime_ns >= started_ns for file in touched):
            return None
    except OSError:
        return None
    return Record(files, folders, listed, state, object_key)


def _mentioned(text: bytes) -> set[str]:
    return {os.fsdecode(name) for pattern in _NAMES for name in pattern.findall(text)}
