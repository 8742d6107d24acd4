"""The files that describe a run: its logs, `report.json` and `trace.json`."""

import json
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .text import printable

FOLDER = ".wheelkiln"
_RUNS_KEPT = 10
_TAIL_BYTES = 1 << 15


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def new_log_folder(output: Path) -> Path:
    logs = output / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    (output / ".gitignore").write_text("*\n", encoding="utf-8")
    for old in sorted(logs.iterdir())[: -_RUNS_KEPT + 1]:
        shutil.rmtree(old, ignore_errors=True)
    folder = logs / f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{os.urandom(2).hex()}"
    folder.mkdir()
    return folder


def log_tail(root: Path, job: Mapping[str, Any]) -> str:
    with suppress(OSError), (root / (job["log"] or "")).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return printable(file.read().decode(errors="replace").expandtabs(4))
    return ""


def write_report(output: Path, jobs: Sequence[Mapping[str, Any]]) -> None:
    write_json(output / "report.json", {"schema": 1, "jobs": jobs})


def write_trace(output: Path, spans_by_job: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Chrome's trace event format, which Perfetto opens: a process a job, a thread a lane."""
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
