"""On GitHub Actions: the step summary, annotations, and the logs of what failed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .files import log_tail
from .markdown import summary_of
from .text import FAILURES, printable, status_of, title

Record = Mapping[str, Any]

# GitHub drops a summary of over 1 MiB whole.
_SUMMARY_BYTES = 900_000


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
            file.write(summary_of(jobs, skipped, _SUMMARY_BYTES - file.tell()))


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
