"""Decides, without running the preprocessor, whether it would give the same text as last time.

The files that it read must be unchanged, and so must the results of its header searches: a new
header can shadow an old one, or change the result of a `__has_include`. So a record also lists
every header name that those files mention, and its state covers which of those names exist in any
folder that could be searched.
"""

from __future__ import annotations

import json
import os
import re
from typing import NamedTuple

from .paths import SOURCE, PathMap, is_below
from .store import Store, digest, make_key

_DIRECTIVE = re.compile(rb"(?:#|%:)(?:[^\n\\/]+|/\*.*?\*/|\\\r?\n|[\\/])*", re.DOTALL)
_HEADER_NAMES = (re.compile(rb"<([^<>\n\0]+)>"), re.compile(rb'"([^"\n\0]+)"'))
_COMPUTED_HAS_INCLUDE = re.compile(rb'has_include(?:_next)?\s*\(\s*[^\s<"]', re.IGNORECASE)
_TIME_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_RECORDS_KEPT = 24


class IncludeRecord(NamedTuple):
    """The inputs of one preprocessor run, and the object key that its output led to.

    Every path in a record is a fixed name.
    """

    files: list[str]
    """The files that the preprocessor read."""
    folders: list[str]
    """The folders on the include path."""
    names: list[str]
    """Every header name that the preprocessor may have searched for."""
    state: str
    """The result of `IncludeScanner.state` for the three lists, when the record was made."""
    object_key: str


class IncludeScanner:
    """Examines headers on disk, reading each file and folder once for any number of records."""

    def __init__(self, paths: PathMap) -> None:
        self._paths = paths
        self._contents: dict[str, tuple[str, int]] = {}
        self._listings: dict[str, set[str]] = {}

    def state(self, files: list[str], folders: list[str], names: list[str]) -> str:
        """Return a digest of the contents of `files`, and of which headers in `names` exist."""
        contents = [self.digest_and_size(file) for file in files]
        found = self.existing_headers(files, folders, names)
        # Under `#pragma once`, gcc silently skips a header whose contents equal one that it has
        # read. So also digest each unread header that has the size of a read one.
        sizes = {size for _, size in contents}
        unread = sorted(set(found).difference(files))
        possible_duplicates = [
            self.digest_and_size(f) for f in unread if os.path.getsize(self._paths.real(f)) in sizes
        ]
        return make_key(contents, found, possible_duplicates)

    def digest_and_size(self, file: str) -> tuple[str, int]:
        """Return a file's digest and size, reading the file only the first time."""
        if file not in self._contents:
            self.read(file)
        return self._contents[file]

    def read(self, file: str) -> bytes:
        """Return a file's contents, and remember its digest and size."""
        with open(self._paths.real(file), "rb") as stream:
            data = stream.read()
        self._contents[file] = digest(data), len(data)
        return data

    def existing_headers(self, files: list[str], folders: list[str], names: list[str]) -> list[str]:
        """Return every file that one of `names` leads to, in `folders` or beside one of `files`."""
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


def _load_records(store: Store, key: str) -> list[IncludeRecord]:
    entry = store.get(key)
    return [IncludeRecord(*fields) for fields in json.loads(entry["records"])] if entry else []


def find_record(store: Store, key: str, paths: PathMap) -> IncludeRecord | None:
    """Return the newest record under `key` that matches the files on disk, or None."""
    scanner = IncludeScanner(paths)
    for record in _load_records(store, key):
        try:
            if scanner.state(record.files, record.folders, record.names) == record.state:
                return record
        except OSError:
            continue
    return None


def add_record(store: Store, key: str, record: IncludeRecord) -> None:
    """Store `record` first in the list under `key`, dropping the oldest if the list is full."""
    others = [old for old in _load_records(store, key) if old.state != record.state]
    store.put(key, {"records": json.dumps([record, *others][:_RECORDS_KEPT]).encode()})


def make_record(
    paths: PathMap,
    files: list[str],
    folders: list[str],
    flags: list[str],
    started_ns: int,
    object_key: str,
) -> IncludeRecord | None:
    """Return a record of the preprocessor run that just ended, or None if it would be unreliable.

    A record is unreliable if a project file passes a macro to `__has_include`, if the text may
    depend on the time, or if a file is unreadable or has changed since `started_ns`.
    """
    scanner = IncludeScanner(paths)
    names = _header_names(os.fsencode(" ".join(flags)))
    try:
        for file in files:
            text = scanner.read(file)
            if is_below(file, SOURCE) and _COMPUTED_HAS_INCLUDE.search(text):
                return None
            time_macros = _TIME_MACRO.findall(text)
            if b"__TIMESTAMP__" in time_macros or (
                time_macros and "SOURCE_DATE_EPOCH" not in os.environ
            ):
                return None
            names |= _header_names(b"\n".join(_DIRECTIVE.findall(text)))
        # A header name built by a macro appears in no directive, so recover it from the path of the
        # file that was read.
        for folder in folders:
            names.update(f[len(folder) + 1 :] for f in files if f.startswith(folder + "/"))
        names.update(map(os.path.basename, files))
        listed = sorted(names)
        state = scanner.state(files, folders, listed)
        touched = {*files, *scanner.existing_headers(files, folders, listed)}
        if any(os.stat(paths.real(file)).st_ctime_ns >= started_ns for file in touched):
            return None
    except OSError:
        return None
    return IncludeRecord(files, folders, listed, state, object_key)


def _header_names(text: bytes) -> set[str]:
    """Return every `<name>` and `"name"` in `text`."""
    return {os.fsdecode(name) for pattern in _HEADER_NAMES for name in pattern.findall(text)}
