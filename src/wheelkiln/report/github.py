"""On GitHub Actions: the step summary, annotations, and the logs of what failed."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .files import log_tail
from .text import FAILURES, duration, printable, status_of, title

Record = Mapping[str, Any]

# GitHub drops a summary of over 1 MiB whole.
_SUMMARY_BYTES = 900_000
_CELL_LENGTH = 300


def _is_running_here() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


@contextmanager
def commands_paused() -> Iterator[None]:
    """The runner obeys any line like `::add-mask::`, and we print users' names and output."""
    token = os.urandom(16).hex() if _is_running_here() else None
    if token:
        print(f"::stop-commands::{token}", flush=True)
    try:
        yield
    finally:
        if token:
            print(f"::{token}::", flush=True)


def report(root: Path, jobs: Sequence[Record], skipped: Sequence[Record]) -> None:
    if _is_running_here():
        for job in jobs:
            _annotate(root, job)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), open(summary, "ab") as file:
            file.write(_summary(jobs, skipped, _SUMMARY_BYTES - file.tell()))


def write_outputs(path: str, outputs: Mapping[str, str]) -> None:
    """Each value is one line."""
    with open(path, "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def _annotate(root: Path, job: Record) -> None:
    name = title(job)
    notes = [("warning", warning) for warning in job.get("warnings", [])]
    if job["status"] in FAILURES:
        print(f"::group::{_escape(name)}: the end of its log")
        with commands_paused():
            print(log_tail(root, job))
        print("::endgroup::")
        notes.append(("error", job["detail"]))
    elif job.get("flaky") or status_of(job) == "skipped":
        notes.append(("warning", f"{status_of(job)}: {job['detail']}"))
    label = _escape(name).replace(":", "%3A").replace(",", "%2C")
    for level, message in notes:
        print(f"::{level} title={label}::{_escape(message)}", flush=True)


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _summary(jobs: Sequence[Record], skipped: Sequence[Record], room: int) -> bytes:
    # Failures come first, so that they are never among what is cut.
    rows = [
        (title(job), status_of(job), duration(job["seconds"]), str(job["gpus"]), _detail(job))
        for job in sorted(jobs, key=lambda job: job["status"] not in FAILURES)
    ]
    rows += [(title(entry), "not selected", "", "", entry["reason"]) for entry in skipped]
    text = bytearray(b"### wheelkiln\n\n")
    if not jobs:
        text += b"No job was selected.\n\n"
    if rows:
        text += b"| Job | Status | Time | GPUs | Detail |\n| --- | --- | --- | --- | --- |\n"
    for index, row in enumerate(rows):
        if len(text) > room:
            text += f"\n{len(rows) - index} more are in `report.json`.\n".encode()
            break
        text += f"| {' | '.join(map(_as_markdown, row))} |\n".encode()
    return bytes(text + b"\n")


def _detail(job: Record) -> str:
    return "; ".join([job["detail"].partition("\n")[0], *job.get("warnings", [])])


def _as_markdown(text: str) -> str:
    plain = printable(text[:_CELL_LENGTH]).replace("\n", " ")
    return re.sub(r"[\\`*_\[\]<>&|~$@#!]|:(?=\S)", lambda match: f"&#{ord(match[0])};", plain)
