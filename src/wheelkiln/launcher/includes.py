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

from .paths import PathMap
from .store import Store, digest, make_key

_DIRECTIVE = re.compile(rb"(?:#|%:)(?:[^\n\\/]+|/\*.*?\*/|\\\r?\n|[\\/])*", re.DOTALL)
_HEADER_NAMES = (re.compile(rb"<([^<>\n\0]+)>"), re.compile(rb'"([^"\n\0]+)"'))
_TIME_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_RECORDS_KEPT = 24

_PROBES = {b"__has_include", b"__has_include_next", b"__has_include__", b"__has_include_next__"}
_IGNORED = re.compile(rb"/\*.*?\*/|//.*|\\\r?\n|\bdefined[\s(]*\w+", re.DOTALL)
_EXPANDED = re.compile(
    rb"(?:#|%:)\s*(?:(?:el)?if\b|define\s+(?P<macro>\w+)(?:\((?P<parameters>[^)]*)\))?)(?P<body>.*)",
    re.DOTALL,
)
_LITERAL_NAME = re.compile(rb"""\s*\(\s*(?:<([^<>]*)>|"[^"]*")\s*\)""")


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
        self.paths = paths
        self._contents: dict[str, tuple[str, int]] = {}
        self._included_once: set[str] = set()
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
            self.digest_and_size(f) for f in unread if os.path.getsize(self.paths.real(f)) in sizes
        ]
        return make_key(contents, found, possible_duplicates, self._twins([*files, *unread]))

    def _twins(self, files: list[str]) -> list[list[str]]:
        """Return the groups of headers that `#pragma once` takes for one.

        gcc compares their contents, and their modification times in whole seconds.
        """
        groups: dict[object, list[str]] = {}
        for file in filter(self._included_once.__contains__, files):
            modified = int(os.path.getmtime(self.paths.real(file)))
            groups.setdefault((self._contents[file], modified), []).append(file)
        return [group for group in groups.values() if len(group) > 1]

    def matches(self, record: IncludeRecord) -> bool:
        """Return whether the files on disk are as they were when a record was made."""
        try:
            return self.state(record.files, record.folders, record.names) == record.state
        except OSError:
            return False

    def digest_and_size(self, file: str) -> tuple[str, int]:
        """Return a file's digest and size, reading the file only the first time."""
        if file not in self._contents:
            self.read(file)
        return self._contents[file]

    def read(self, file: str) -> bytes:
        """Return a file's contents, and remember its digest and size."""
        with open(self.paths.real(file), "rb", buffering=0) as stream:
            data = stream.read()
        self._contents[file] = digest(data), len(data)
        if b"pragma once" in data:
            self._included_once.add(file)
        return data

    def existing_headers(self, files: list[str], folders: list[str], names: list[str]) -> list[str]:
        """Return every file that one of `names` leads to, in `folders` or beside one of `files`."""
        return sorted(
            path
            for path in self.candidates(files, folders, names)
            if path in self._contents or os.path.isfile(self.paths.real(path))
        )

    def candidates(self, files: list[str], folders: list[str], names: list[str]) -> set[str]:
        """Return the paths that `names` may lead to: those whose first part exists."""
        by_first_part: dict[str, list[str]] = {}
        for name in names:
            by_first_part.setdefault(name.partition("/")[0], []).append(name)
        candidates = set(by_first_part.pop("", []))
        first_parts = set(by_first_part)
        for folder in {*folders, *map(os.path.dirname, files)}:
            for part in self._listing(folder) & first_parts:
                candidates.update(f"{folder}/{name}" for name in by_first_part[part])
        return candidates

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = {".", "..", *os.listdir(self.paths.real(folder))}
            except OSError:
                self._listings[folder] = set()
        return self._listings[folder]


def _load_records(store: Store, key: str) -> list[IncludeRecord]:
    entry = store.get(key)
    return [IncludeRecord(*fields) for fields in json.loads(entry["records"])] if entry else []


def find_record(store: Store, key: str, paths: PathMap) -> IncludeRecord | None:
    """Return the newest record under `key` that matches the files on disk, or None."""
    scanner = IncludeScanner(paths)
    return next(filter(scanner.matches, _load_records(store, key)), None)


def add_record(store: Store, key: str, record: IncludeRecord) -> None:
    """Store `record` first in the list under `key`, dropping the oldest if the list is full."""
    others = [old for old in _load_records(store, key) if old.state != record.state]
    store.put(key, {"records": json.dumps([record, *others][:_RECORDS_KEPT]).encode()})


def make_record(
    scanner: IncludeScanner, files: list[str], folders: list[str], flags: list[str], object_key: str
) -> IncludeRecord | None:
    """Return a record of the preprocessor run that just ended, or None if it would be unreliable.

    A record is unreliable if `__has_include` may get a name that no directive spells out, if the
    text may depend on the time, or if a file is unreadable.
    """
    command = os.fsencode(" ".join(flags))
    if _depends_on_time(command) or b"has_include" in command:
        return None
    names = _header_names(command)
    own: list[bytes] = []
    of_libraries: list[bytes] = []
    try:
        for file in files:
            content = scanner.read(file)
            directives = _DIRECTIVE.findall(content)
            if _depends_on_time(content):
                return None
            names |= _header_names(b"\n".join(directives))
            (own if scanner.paths.is_own(file) else of_libraries).extend(directives)
        if has_unknown_probe(own, of_libraries):
            return None
        # A header name built by a macro appears in no directive, so recover it from the path of the
        # file that was read.
        for folder in folders:
            names.update(f[len(folder) + 1 :] for f in files if f.startswith(folder + "/"))
        names.update(map(os.path.basename, files))
        # gcc takes a precompiled header in place of the one that is named.
        listed = sorted(names | {name + ".gch" for name in names})
        state = scanner.state(files, folders, listed)
    except OSError:
        return None
    return IncludeRecord(files, folders, listed, state, object_key)


def searched_folders(scanner: IncludeScanner, record: IncludeRecord) -> set[str]:
    """Return each folder in which the preprocessor may have looked for a header."""
    candidates = scanner.candidates(record.files, record.folders, record.names)
    return {*record.folders, *map(os.path.dirname, {*candidates, *record.files})}


def _depends_on_time(text: bytes) -> bool:
    macros = _TIME_MACRO.findall(text)
    return b"__TIMESTAMP__" in macros or (bool(macros) and "SOURCE_DATE_EPOCH" not in os.environ)


def _header_names(text: bytes) -> set[str]:
    """Return every `<name>` and `"name"` in `text`."""
    return {os.fsdecode(name) for pattern in _HEADER_NAMES for name in pattern.findall(text)}


def has_unknown_probe(own: list[bytes], of_libraries: list[bytes]) -> bool:
    """Return whether the project's directives, with those of its libraries, hide a probed name.

    No compiler reports the headers that `__has_include` did not find, so they are read from the
    text. Only the plain forms are understood:
    https://en.cppreference.com/w/cpp/preprocessor/include
    """
    probes = set(_PROBES)
    while True:
        known = len(probes)
        mention = re.compile(b"|".join(sorted(probes)))
        for directives, is_own in ((own, True), (of_libraries, False)):
            for directive in filter(mention.search, directives):
                parts = _EXPANDED.match(_IGNORED.sub(b" ", directive))
                if not parts or _is_spelled_out(parts, probes, is_own):
                    continue
                if not parts["macro"]:
                    return True
                # Whatever uses this macro probes too.
                probes.add(parts["macro"])
        if len(probes) == known:
            return False


def _is_spelled_out(directive: re.Match[bytes], probes: set[bytes], is_own: bool) -> bool:
    """Return whether each probe in a directive is for a header that it names literally."""
    body = directive["body"]
    parameters = set(re.findall(rb"\w+", directive["parameters"] or b""))
    for word in re.finditer(rb"\w+", body):
        if word[0] not in probes:
            continue
        literal = _LITERAL_NAME.match(body, word.end())
        if not literal or parameters & {*re.findall(rb"\w+", literal[1] or b"")}:
            return False
        # Inside a macro, or as its argument, the words between < and > may be macros themselves.
        if is_own and (directive["macro"] or word[0] not in _PROBES):
            return False
    return True
