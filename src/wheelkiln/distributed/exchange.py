"""Results on their way between machines. They pass only between the jobs of one run."""

import json
import os
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from wheelkiln.buildenv.run_context import RunContext
from wheelkiln.config.ticket import Ticket
from wheelkiln.errors import WheelkilnError
from wheelkiln.model.image_result import ImageResult
from wheelkiln.model.plan import Job
from wheelkiln.report.compile_times import record_times, recorded_times
from wheelkiln.report.files import FOLDER, write_json
from wheelkiln.system.cache_dir import remove_tree
from wheelkiln.system.hashing import file_digest, make_key

Record = dict[str, Any]

_RESULT = "result.json"


class ResultExchange:
    def __init__(
        self, run_context: RunContext, ticket: Ticket | None, common: Path | None = None
    ) -> None:
        """With a `common` folder, the machines also share the checkout and the cache."""
        self._run_context = run_context
        self._root = root = run_context.project.root
        self._run = make_key(ticket and [ticket.head, ticket.base, ticket.date, ticket.inputs])
        self._copies = common is None
        self._incoming = common or root / FOLDER / "incoming"
        self._kept_by_ci = root / FOLDER / "compile"
        # File systems round their times.
        self._started = time.time() - 2
        name = make_key(run_context.request.job, run_context.request.shard)[:16]
        self.outgoing = (common or root / FOLDER / "outgoing") / name

    def take(self, jobs: Iterable[Job], why_missing: Mapping[str, str] = {}) -> dict[str, Record]:
        """The records of these jobs, which ran elsewhere. One with no result has failed."""
        wanted = {job.id: job for job in jobs}
        records: dict[str, Record] = {}
        tested = []
        if self._copies:
            _copy_entries(self._kept_by_ci, self._run_context.cache.compile)
        for file in sorted(self._incoming.glob(f"*/{_RESULT}")):
            result = _read(file)
            if result.get("run") != self._run:
                continue
            _copy_entries(file.with_name("compile"), self._run_context.cache.compile)
            if self._copies and result["times"]:
                record_times(self._root, result["times"])
            tested += result["tested"]
            for record in (record for record in result["jobs"] if record["id"] in wanted):
                records[record["id"]] = self._take_job(record, result, file.parent)
        for entry in tested if self._copies else []:
            for test in entry["tested"]:
                where = {key: test[key] for key in ("runtime", "image", "gpus")}
                self._run_context.wheelhouse.add_test(entry, where, test)
        for id in wanted.keys() - records.keys():
            why = why_missing.get(
                id, "its result is missing: its runner was lost, or never started"
            )
            records[id] = _failed(msgspec.to_builtins(wanted[id]), why)
        return records

    def _take_job(self, record: Record, result: dict[str, Any], folder: Path) -> Record:
        id, run_context = record["id"], self._run_context
        if image := result["images"].get(id):
            run_context.images[id] = ImageResult(*image)
        if self._copies and record["log"] and (log := folder / Path(record["log"]).name).exists():
            kept = self._root / FOLDER / "gathered" / log.name
            kept.parent.mkdir(exist_ok=True)
            record["log"] = os.path.relpath(shutil.copyfile(log, kept), self._root)
        if entry := result["wheels"].get(id):
            wheel = (folder if self._copies else run_context.wheelhouse.folder) / Path(
                entry["file"]
            ).name
            if not wheel.is_file() or file_digest(wheel) != entry["sha256"]:
                return _failed(record, f"{wheel.name} did not arrive whole")
            try:
                run_context.wheels[id] = (
                    run_context.wheelhouse.add(wheel, entry) if self._copies else entry
                )
            except WheelkilnError as error:
                return _failed(record, str(error))
        return record

    def give(self, records: list[Record]) -> None:
        run_context, folder = self._run_context, self.outgoing
        folder.mkdir(parents=True, exist_ok=True)
        is_shard = run_context.request.shard is not None
        own = [] if is_shard else [record["id"] for record in records]
        wheels = {id: run_context.wheels[id] for id in own if id in run_context.wheels}
        if self._copies:
            for path in (
                *(run_context.wheelhouse.folder / entry["file"] for entry in wheels.values()),
                *(self._root / record["log"] for record in records if record["log"]),
            ):
                shutil.copy(path, folder)
            self._save_cache(all(record["status"] in ("passed", "skipped") for record in records))
        result = {
            "run": self._run,
            "jobs": [] if is_shard else records,
            "wheels": wheels,
            "tested": [
                entry for entry in run_context.wheelhouse.read()["wheels"] if "tested" in entry
            ],
            "images": {id: run_context.images[id] for id in own if id in run_context.images},
            "times": recorded_times(self._root),
        }
        write_json(folder / _RESULT, result)

    def _save_cache(self, is_finished: bool) -> None:
        """What this run used, and no more, so that CI's copy never grows stale and large."""
        store = self._run_context.cache.compile
        if self._run_context.request.shard:
            _copy_entries(store, self.outgoing / "compile", self._started)
        if is_finished and any(_entries(store, self._started)):
            remove_tree(self._kept_by_ci)
        _copy_entries(store, self._kept_by_ci, self._started)


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        return {}


def _failed(job: Record, detail: str) -> Record:
    blank = {"seconds": 0, "log": None, "repeat": "", "gpus": 0}
    kept = {key: value for key, value in job.items() if key != "up_to_date"}
    return blank | kept | {"status": "failed", "detail": detail}


def _entries(store: Path, since: float) -> Iterable[Path]:
    return (p for p in store.glob("??/" + "?" * 64) if p.exists() and p.stat().st_mtime >= since)


def _copy_entries(source: Path, target: Path, since: float = 0) -> None:
    """An entry that is cut short fails its checksum, and is only a miss."""
    for entry in _entries(source, since):
        copy = target / entry.parent.name / entry.name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(entry, copy)
