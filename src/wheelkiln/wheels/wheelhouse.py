"""`wheelhouse/`: the wheels that passed their checks, their manifest, and their failed tests."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelkiln.errors import WheelkilnError
from wheelkiln.matrix.cells import cell_title
from wheelkiln.model.formats import Document, Extensible
from wheelkiln.system.files import OUTPUT_FOLDER, copy_file
from wheelkiln.system.formats import from_json, load_document, save_document, to_json
from wheelkiln.system.hashing import file_digest

from .manifest import ListedFile, Manifest, ManifestEntry, Origin, SuiteRun

_FIX = "Restore it, or delete it to rebuild."
FAILED_TESTS_FILE = f"{OUTPUT_FOLDER}/failed-tests.json"


class FailedCell(Extensible):
    """The test runs that a wheel failed in one cell."""

    cell: dict[str, str]
    runs: list[SuiteRun]


class FailedTests(Document):
    """Failed tests by the wheel's sha256, which are stored outside the wheelhouse.

    A manifest entry goes when its wheel is deleted or replaced. The same bytes may be built again
    later, and must then still count as failed.
    """

    by_sha256: dict[str, list[FailedCell]]

    @classmethod
    def load(cls, root: Path) -> "FailedTests":
        """Read a project's file. A missing one is empty."""
        fix = "Delete it, and run `nox -s tests` again."
        try:
            return load_document(root / FAILED_TESTS_FILE, cls, fix)
        except FileNotFoundError:
            return cls({})

    def save(self, root: Path) -> None:
        """Write a project's file."""
        (root / OUTPUT_FOLDER).mkdir(exist_ok=True)
        save_document(root / FAILED_TESTS_FILE, self)

    def applied_to(self, entry: ManifestEntry) -> ManifestEntry:
        """Return the entry with the remembered failures of its bytes in its cell."""
        for failed in self.by_sha256.get(entry.sha256, []):
            if failed.cell == entry.cell:
                return _with_runs(entry, [run for run in failed.runs if run not in entry.tested])
        return entry

    def updated(self, entries: Iterable[ManifestEntry]) -> "FailedTests":
        """Return a copy in which these entries' bytes and cells have the entries' failures."""
        by_sha256 = dict(self.by_sha256)
        for entry in entries:
            cells = [old for old in by_sha256.pop(entry.sha256, []) if old.cell != entry.cell]
            if runs := [run for run in entry.tested if run.has_failed]:
                cells.append(FailedCell(entry.cell, runs))
            if cells:
                by_sha256[entry.sha256] = cells
        return msgspec.structs.replace(self, by_sha256=by_sha256)

    def explain(self, entry: ManifestEntry) -> str | None:
        """Return where the entry's bytes failed their tests, in any cell, and what to do."""
        failures = [
            f"{cell_title(entry.name, run.cell or failed.cell)} {_where(run)}: {run.status}"
            for failed in self.by_sha256.get(entry.sha256, [])
            for run in failed.runs
        ]
        if not failures:
            return None
        return (
            f"its tests failed ({'; '.join(failures)}). Have `nox -s tests` pass in the same "
            f"place. If that place is gone, delete wheelhouse/ and {FAILED_TESTS_FILE}."
        )


class _Contents(NamedTuple):
    """A loaded manifest, with its entries sorted by whether they have all their fields."""

    manifest: Manifest
    complete: list[ManifestEntry]
    incomplete: list[tuple[ListedFile, str]]
    """Each with what is wrong with it."""


class Wheelhouse:
    """The `wheelhouse/` folder of a project. Several runs may use it at once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = root / "wheelhouse"
        self._manifest = self.folder / "manifest.json"
        self._from_this_run: list[ManifestEntry] = []
        self._gathered_failures: list[tuple[object, SuiteRun]] = []

    def entries(self) -> list[ManifestEntry]:
        """Return every entry, for releasing or listing them. Raise if one lacks a field."""
        for listed, problem in self._load().incomplete:
            raise WheelkilnError(
                f"{self._manifest} is damaged (the entry of {listed.file}: {problem}). {_FIX}"
            )
        return self.complete_entries()

    def complete_entries(self) -> list[ManifestEntry]:
        """Return the entries that have all their fields, each with its bytes' known failures."""
        return list(map(FailedTests.load(self.root).applied_to, self._load().complete))

    def failed_tests(self) -> FailedTests:
        """Return the failed tests of every wheel that is here, or ever was."""
        return FailedTests.load(self.root).updated(self.complete_entries())

    def reuse(
        self, found: ManifestEntry, origin: Origin, settings: dict[str, str], departures: list[str]
    ) -> ManifestEntry | None:
        """Return an up-to-date entry for this run to use, or None if its wheel is not intact.

        The entry takes the other arguments, since a build now would give this wheel.
        """
        if not self.is_intact(found):
            return None
        source = msgspec.structs.replace(origin, extra=found.source.extra)
        current = msgspec.structs.replace(
            found, source=source, settings=settings, departures=departures
        )
        with self._editing() as entries:
            if found not in entries:
                return None
            entries[entries.index(found)] = current
            self._from_this_run.append(current)
        return current

    def add(self, wheel: Path, entry: ManifestEntry) -> None:
        """Copy a wheel in, and list it in place of the entries that it outdates.

        Bytes that were here before keep their test results.
        """
        with self._editing() as entries:
            for other in self._from_this_run:
                if other.file == entry.file and other.sha256 != entry.sha256:
                    raise WheelkilnError(
                        f"{cell_title(other.name, other.cell)} also gave {entry.file}, with other "
                        "bytes. If this wheel serves both cells, build it for one only."
                    )
            copy_file(wheel, self.folder / entry.file)
            same = [other for other in entries if _tested_as(other) == _tested_as(entry)]
            failed = FailedTests.load(self.root).updated(same)
            # An entry from another machine may bring results, which a pass here must not hide.
            if same and not entry.tested:
                entry = _with_runs(entry, same[0].tested)
            entry = failed.applied_to(entry)
            entries[:] = [other for other in entries if not _is_superseded(other, entry)]
            entries.append(entry)
            self._from_this_run.append(entry)

    def record_test(self, wheel: ManifestEntry, run: SuiteRun) -> None:
        """Record a test run of these bytes in this cell, replacing one from the same place."""
        with self._editing() as entries:
            entries[:] = [
                _with_runs(entry, [run]) if _tested_as(entry) == _tested_as(wheel) else entry
                for entry in entries
            ]

    def record_remote_test(self, wheel: ManifestEntry, run: SuiteRun) -> None:
        """Record a test run that another machine reports.

        Machines report in no particular order, and may report old runs too. So nothing replaces
        a failure that any of them has reported.
        """
        key = _tested_as(wheel)
        if not any(
            run.replaces(failure) for other, failure in self._gathered_failures if other == key
        ):
            self.record_test(wheel, run)
            if run.has_failed:
                self._gathered_failures.append((key, run))

    def reconcile(self) -> list[str]:
        """Drop entries whose file is gone or altered. Return the wheels that have no entry."""
        if not self.folder.is_dir():
            return []
        with self._editing() as entries:
            entries[:] = [e for e in entries if e in self._from_this_run or self.is_intact(e)]
        listed = {entry.file for entry in self._load().manifest.wheels}
        return sorted({path.name for path in self.folder.glob("*.whl")} - listed)

    def is_intact(self, entry: ManifestEntry | ListedFile) -> bool:
        """Return whether an entry's file exists and has the recorded sha256."""
        path = self.folder / entry.file
        return path.is_file() and file_digest(path) == entry.sha256

    def _load(self) -> _Contents:
        try:
            contents = _Contents(load_document(self._manifest, Manifest, _FIX), [], [])
        except FileNotFoundError:
            return _Contents(Manifest([]), [], [])
        for listed in contents.manifest.wheels:
            try:
                contents.complete.append(from_json(to_json(listed), ManifestEntry))
            except msgspec.ValidationError as problem:
                contents.incomplete.append((listed, str(problem)))
        return contents

    @contextmanager
    def _editing(self) -> Iterator[list[ManifestEntry]]:
        """Yield the entries under a lock, and then save any change to them or their failures."""
        self.folder.mkdir(exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            contents, failed = self._load(), FailedTests.load(self.root)
            before = list(map(failed.applied_to, contents.complete))
            entries = list(before)
            yield entries
            if (now_failed := failed.updated([*before, *entries])) != failed:
                now_failed.save(self.root)
            self._save(contents, entries)
        finally:
            os.close(descriptor)

    def _save(self, contents: _Contents, entries: list[ManifestEntry]) -> None:
        """Write the entries, with each incomplete one whose file is intact and not listed anew."""
        wheels = [from_json(to_json(entry), ListedFile) for entry in entries]
        files = {entry.file for entry in entries}
        kept = (listed for listed, _ in contents.incomplete if listed.file not in files)
        wheels += filter(self.is_intact, kept)
        wheels.sort(key=lambda listed: (listed.file, str(listed.extra.get("cell"))))
        if wheels != contents.manifest.wheels:
            save_document(self._manifest, msgspec.structs.replace(contents.manifest, wheels=wheels))


def _is_superseded(old: ManifestEntry, new: ManifestEntry) -> bool:
    """Return whether `new` outdates `old`. Cells may share a file that has the same bytes."""
    same_job = (old.name, old.cell) == (new.name, new.cell)
    return old.file == new.file and (same_job or old.sha256 != new.sha256)


def _tested_as(entry: ManifestEntry) -> object:
    """Return what a test result belongs to: the bytes, and the cell that they were installed in."""
    return entry.sha256, entry.cell


def _with_runs(entry: ManifestEntry, runs: Iterable[SuiteRun]) -> ManifestEntry:
    """Return the entry with more test runs, each in place of those that it outdates."""
    tested = entry.tested
    for run in runs:
        tested = [*(earlier for earlier in tested if not run.replaces(earlier)), run]
    return msgspec.structs.replace(entry, tested=tested)


def _where(run: SuiteRun) -> str:
    if run.runtime is None:
        return "before they could start"
    place = f"in {run.image.name}" if run.image else "on the host"
    return f"{place} with {', '.join(run.gpus)}" if run.gpus else place
