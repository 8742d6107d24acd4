"""The files that describe a run: its logs and its reports."""

import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from wheelkiln.launcher.api import Lock
from wheelkiln.model.plan import Skipped
from wheelkiln.model.results import JobRecord, JobResult, Report
from wheelkiln.system.files import write_bytes, write_json, write_text
from wheelkiln.system.formats import save_document
from wheelkiln.system.units import printable

from .markdown import summary_of

_RUNS_KEPT = 10
_TAIL_BYTES = 1 << 15
_REPORTS = ("report.json", "junit.xml", "summary.md", "trace.json")
_LOCK_FILE = ".lock"
_JUNIT_TAGS = {"failed": "failure", "timeout": "failure", "blocked": "error", "skipped": "skipped"}
_JUNIT_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}

Spans = Mapping[str, Sequence[Mapping[str, Any]]]
"""The phases and compiler steps of jobs, by each job's title."""


def write_reports(
    root: Path, output: Path, results: Sequence[JobResult], skipped: Sequence[Skipped], spans: Spans
) -> None:
    """Write a run's reports into the folder `output`."""
    # Another run may have left its reports meanwhile, and a write may fail.
    remove_reports(output)
    save_document(output / "report.json", Report([record for _, record in results]))
    write_text(output / "junit.xml", _junit(root, results))
    write_bytes(output / "summary.md", summary_of(results, skipped))
    write_json(output / "trace.json", {"traceEvents": _trace_events(spans)})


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


def _junit(root: Path, results: Sequence[JobResult]) -> str:
    """Return `junit.xml`: a suite for each kind of job, and a case for each job."""
    suites = Element("testsuites", name="wheelkiln")
    kinds = dict.fromkeys(job.kind for job, _ in results)
    by_kind = {kind: SubElement(suites, "testsuite", name=kind) for kind in kinds}
    for job, record in results:
        by_kind[job.kind].append(_junit_case(root, job.title, record))

    for group in (suites, *suites):
        cases = list(group.iter("testcase"))
        group.set("tests", str(len(cases)))
        group.set("time", f"{sum(float(case.attrib['time']) for case in cases):.3f}")
        for attribute, tag in _JUNIT_COUNTS.items():
            group.set(attribute, str(len(list(group.iter(tag)))))
    indent(suites)
    return tostring(suites, "unicode") + "\n"


def _junit_case(root: Path, title: str, record: JobRecord) -> Element:
    # `printable` also keeps out the characters that XML can't hold.
    name, detail = printable(title), printable(record.detail.expandtabs(4))
    case = Element("testcase", classname=record.kind, name=name, time=f"{record.seconds:.3f}")
    SubElement(SubElement(case, "properties"), "property", name="gpus", value=str(record.gpus))
    # `flakyFailure` is Maven Surefire's, which most readers know.
    if tag := "flakyFailure" if record.flaky else _JUNIT_TAGS.get(record.status):
        result = SubElement(case, tag, message=detail.partition("\n")[0])
        if tag != "skipped":
            result.set("type", record.status)
            result.text = detail
            SubElement(case, "system-out").text = log_tail(root, record)
    return case


def _trace_events(spans_by_job: Spans) -> list[dict[str, object]]:
    """Return the spans in Chrome's trace event format, which Perfetto opens.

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
    return events
