"""Passes results and compiled objects between the machines of one run."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from wheelkiln.config.ticket import Ticket
from wheelkiln.errors import WheelkilnError
from wheelkiln.jobs.run_context import RunContext
from wheelkiln.launcher.api import Store
from wheelkiln.model.formats import Document
from wheelkiln.model.image_result import ImageResult, part_id
from wheelkiln.model.plan import Job
from wheelkiln.model.results import JobRecord
from wheelkiln.report.compile_times import Times, record_times, recorded_times
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.formats import load_document, save_document
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.wheels.manifest import ManifestEntry

_RESULT_FILE = "result.json"
_MISSING = "its result is missing: its runner was lost, or never started"


class RunnerResult(Document):
    """What one machine leaves for the others."""

    run: str
    """Identifies the run, so that a folder left by another run is ignored."""
    jobs: list[JobRecord]
    wheels: dict[str, ManifestEntry]
    tested: list[ManifestEntry]
    images: dict[str, ImageResult]
    times: Times
    parts: dict[str, ImageResult] = msgspec.field(default_factory=dict)
    """From a runner that built one platform of its images, each by its `part_id`."""


class ResultExchange:
    """Takes other machines' results, and leaves this machine's.

    Without a `common` folder, CI carries the files between `.wheelkiln/outgoing` and
    `.wheelkiln/incoming`. With one, the machines also share the checkout and the cache, so that
    wheels, logs and objects need no copying.
    """

    def __init__(
        self, run_context: RunContext, ticket: Ticket | None, common: Path | None = None
    ) -> None:
        self._run_context = run_context
        self._root = root = run_context.project.root
        self._run = make_key(ticket and [ticket.head, ticket.base, ticket.date, ticket.inputs])
        self._copies = common is None
        self._incoming = common or root / OUTPUT_FOLDER / "incoming"
        self._kept_by_ci = root / OUTPUT_FOLDER / "compile"
        # File systems round their times.
        self._started = time.time() - 2
        self._options = options = run_context.request.distribution
        name = make_key(options.job, options.shard or options.platform)[:16]
        self.outgoing = (common or root / OUTPUT_FOLDER / "outgoing") / name

    def take(
        self, jobs: Iterable[Job], why_missing: Mapping[str, str] = {}
    ) -> dict[str, JobRecord]:
        """Return the records of jobs that ran elsewhere. A job with no result has failed."""
        wanted = {job.id: job for job in jobs}
        records: dict[str, JobRecord] = {}
        tested: list[ManifestEntry] = []
        if self._copies:
            _copy_entries(self._kept_by_ci, self._run_context.cache.compile)
        for folder, result in self._results():
            _copy_entries(folder / "compile", self._run_context.cache.compile)
            self._run_context.images.update(result.parts)
            if self._copies:
                tested += result.tested
                if result.times:
                    record_times(self._root, result.times)
            for record in result.jobs:
                if record.id in wanted:
                    records[record.id] = self._take_job(record, result, folder)
        for entry in tested:
            for run in entry.tested:
                self._run_context.wheelhouse.record_remote_test(entry, run)
        for id in wanted.keys() - records.keys():
            records[id] = JobRecord(
                **wanted[id].info(),
                status="failed",
                detail=why_missing.get(id, _MISSING),
                seconds=0,
                log=None,
                repeat="",
                gpus=0,
            )
        return records

    def give(self, records: list[JobRecord]) -> None:
        """Leave this machine's results in `outgoing`. A shard leaves only compiled objects."""
        run_context, folder = self._run_context, self.outgoing
        folder.mkdir(parents=True, exist_ok=True)
        platform = self._options.platform
        own = [] if self._options.shard or platform else records
        ids = [record.id for record in own]
        wheels = {id: run_context.wheels[id] for id in ids if id in run_context.wheels}
        if self._copies:
            for entry in wheels.values():
                shutil.copy(run_context.wheelhouse.folder / entry.file, folder)
            for log in filter(None, (record.log for record in records)):
                shutil.copy(self._root / log, folder)
            self._save_cache(is_finished=all(record.is_ok for record in records))
        result = RunnerResult(
            run=self._run,
            jobs=own,
            wheels=wheels,
            tested=[entry for entry in run_context.wheelhouse.complete_entries() if entry.tested],
            images={id: run_context.images[id] for id in ids if id in run_context.images},
            times=recorded_times(self._root),
        )
        if platform:
            result.parts = {part_id(id, platform): i for id, i in run_context.images.items()}
        save_document(folder / _RESULT_FILE, result)

    def _results(self) -> Iterator[tuple[Path, RunnerResult]]:
        """Yield this run's results, each with its folder. A damaged one counts as missing."""
        for file in sorted(self._incoming.glob(f"*/{_RESULT_FILE}")):
            try:
                result = load_document(file, RunnerResult, "")
            except WheelkilnError:
                continue
            if result.run == self._run:
                yield file.parent, result

    def _take_job(self, record: JobRecord, result: RunnerResult, folder: Path) -> JobRecord:
        """Bring one job's image, log and wheel to this machine, and return its record."""
        run_context = self._run_context
        if image := result.images.get(record.id):
            run_context.images[record.id] = image
        if self._copies and record.log and (log := folder / Path(record.log).name).exists():
            kept = self._root / OUTPUT_FOLDER / "gathered" / log.name
            kept.parent.mkdir(exist_ok=True)
            record.log = os.path.relpath(shutil.copyfile(log, kept), self._root)
        if entry := result.wheels.get(record.id):
            try:
                self._take_wheel(entry, folder)
            except WheelkilnError as error:
                return msgspec.structs.replace(
                    record, status="failed", detail=str(error), up_to_date=False
                )
            run_context.wheels[record.id] = entry
        return record

    def _take_wheel(self, entry: ManifestEntry, folder: Path) -> None:
        wheelhouse = self._run_context.wheelhouse
        wheel = (folder if self._copies else wheelhouse.folder) / Path(entry.file).name
        if wheel.name != entry.file or not wheel.is_file() or file_digest(wheel) != entry.sha256:
            raise WheelkilnError(f"{wheel.name} did not arrive whole")
        if self._copies:
            wheelhouse.add(wheel, entry)

    def _save_cache(self, *, is_finished: bool) -> None:
        """Copy the entries that this run used to the folder that CI keeps between runs.

        A finished run replaces the folder, so that it never grows stale and large.
        """
        store = self._run_context.cache.compile
        if self._options.shard:
            _copy_entries(store, self.outgoing / "compile", self._started)
        if is_finished and any(Store(str(store)).entry_paths(self._started)):
            remove_tree(self._kept_by_ci)
        _copy_entries(store, self._kept_by_ci, self._started)


def _copy_entries(source: Path, target: Path, used_since: float = 0) -> None:
    Store(str(source)).copy_entries_to(str(target), used_since)
