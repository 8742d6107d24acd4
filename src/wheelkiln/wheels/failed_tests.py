"""Remembers failed tests by the wheel's sha256, outside the wheelhouse.

A manifest entry goes when its wheel is deleted or replaced. The same bytes may be built again
later, and must then still count as failed.
"""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from wheelkiln.matrix.cells import cell_title
from wheelkiln.model.formats import Document, Extensible
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.formats import load_document, save_document

from .manifest import ManifestEntry, SuiteRun

FAILED_TESTS_FILE = f"{OUTPUT_FOLDER}/failed-tests.json"


class FailedCell(Extensible):
    """The test runs that a wheel failed in one cell."""

    cell: dict[str, str]
    runs: list[SuiteRun]


class FailedTests(Document):
    """The content of the file."""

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
                return with_runs(entry, [run for run in failed.runs if run not in entry.tested])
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


def with_runs(entry: ManifestEntry, runs: Iterable[SuiteRun]) -> ManifestEntry:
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
