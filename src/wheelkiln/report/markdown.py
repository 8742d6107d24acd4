"""A run's summary as Markdown."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .images import HEADINGS, image_rows
from .text import FAILURES, duration, printable, status_of, title

Record = Mapping[str, Any]

_CELL_LENGTH = 300


def summary_of(jobs: Sequence[Record], skipped: Sequence[Record], room: int = sys.maxsize) -> bytes:
    # Failures come first, so that they are never among what is cut.
    rows = [
        (title(job), status_of(job), duration(job["seconds"]), str(job["gpus"]), _detail(job))
        for job in sorted(jobs, key=lambda job: job["status"] not in FAILURES)
    ]
    rows += [(title(entry), "not selected", "", "", entry["reason"]) for entry in skipped]
    text = b"### wheelkiln\n\n" + b"No job was selected.\n\n" * (not jobs)
    text += _table(("Job", "Status", "Time", "GPUs", "Detail"), rows, room - len(text))
    return text + _table(HEADINGS, image_rows(jobs), room - len(text))


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], room: int) -> bytes:
    if not rows:
        return b""
    text = bytearray(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}\n".encode())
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
