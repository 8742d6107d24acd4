"""The files that describe a run: its logs, `report.json` and `trace.json`."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelkiln.launcher.api import Lock
from wheelkiln.model.results import JobRecord, JobResult, Report
from wheelkiln.system.files import write_json, write_text
from wheelkiln.system.formats import save_document
from wheelkiln.system.units import printable

_RUNS_KEPT = 10
_TAIL_BYTES = 1 << 15
_REPORTS = ("report.json", "junit.xml", "summary.md", "trace.json")
_LOCK_FILE = ".lock"


def remove_reports(output: Path) -> None:
    """Delete an earlier run's reports, so that they can't be taken for this run's."""
    for name in _REPORTS:
        (output / name).unlink(missing_ok=True)


def new_log_folder(output: Path) -> Path:
    """Create a folder for this run's logs, and delete those of the runs that ended longest ago.

    The new folder stays locked until this process exits, so that no other run deletes it.
    """
    logs = output / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    write_text(output / ".gitignore", "*\n")
    folder = logs / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
    with Lock(f"{logs}.lock"):
        runs = sorted(filter(Path.is_dir, logs.iterdir()), key=_last_written)
        for old in runs[: -_RUNS_KEPT + 1]:
            _remove_unless_running(old)
        folder.mkdir()
        Lock(str(folder / _LOCK_FILE)).acquire()
    return folder


def _last_written(folder: Path) -> float:
    with suppress(OSError):
        return max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
    return 0


def _remove_unless_running(folder: Path) -> None:
    lock = Lock(str(folder / _LOCK_FILE))
    # Another user's folder may be neither locked nor removed.
    with suppress(OSError):
        if lock.acquire(wait=False):
            lock.release()
            shutil.rmtree(folder)


def log_tail(root: Path, record: JobRecord) -> str:
    """Return the end of a job's log, or nothing if it has none."""
    with suppress(OSError), (root / (record.log or "")).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return printable(file.read().decode(errors="replace").expandtabs(4))
    return ""


def write_report(output: Path, results: Sequence[JobResult]) -> None:
    """Write `report.json`."""
    save_document(output / "report.json", Report([result.record for result in results]))


def write_trace(output: Path, spans_by_job: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Write `trace.json` in Chrome's trace event format, which Perfetto opens.

    Each job is shown as a process, and its parallel compiler steps as threads.
    """
    events: list[dict[str, object]] = []
    origin = min((span["started"] for spans in spans_by_job.values() for span in spans), default=0)
    for process, (job, spans) in enumerate(spans_by_job.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": job}})
        # Spans that overlap without nesting can't share a thread.
        lane_ends: list[int] = []
        for span in sorted(spans, key=lambda span: span["started"]):
            start = int((span["started"] - origin) * 1e6)
            end = int((span["started"] + span["seconds"] - origin) * 1e6)
            lane = 0
            if "file" in span:
                free = (i for i, lane_end in enumerate(lane_ends) if lane_end <= start)
                index = next(free, len(lane_ends))
                lane_ends[index : index + 1] = [end]
                lane = index + 1
            events.append(
                {
                    "ph": "X",
                    "name": f"{span['step']} {span.get('file', '')}".strip(),
                    "cat": span["step"] if lane else "phase",
                    "pid": process,
                    "tid": process * 1000 + lane,
                    "ts": start,
                    "dur": end - start,
                    "args": {"peak_bytes": span["peak"]} if "peak" in span else {},
                }
            )
    write_json(output / "trace.json", {"traceEvents": events})
