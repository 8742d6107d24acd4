"""A run's summary as Markdown."""

import re
import sys
from collections.abc import Sequence

from wheelkiln.model.plan import Skipped
from wheelkiln.model.results import FAILURES, JobRecord, JobResult
from wheelkiln.system.units import duration, printable

from .images import HEADINGS, image_rows

_CELL_LENGTH = 300


def summary_of(
    results: Sequence[JobResult], skipped: Sequence[Skipped], room: int = sys.maxsize
) -> bytes:
    """Return the summary, cut to about `room` bytes."""
    # Failures come first, so that they are never among what is cut.
    rows = [
        (
            job.title,
            record.shown_status,
            duration(record.seconds),
            str(record.gpus),
            _detail(record),
        )
        for job, record in sorted(results, key=lambda result: result.record.status not in FAILURES)
    ]
    rows += [(entry.title, "not selected", "", "", entry.reason) for entry in skipped]
    text = b"### wheelkiln\n\n"
    if not results:
        text += b"No job was selected.\n\n"
    text += _table(("Job", "Status", "Time", "GPUs", "Detail"), rows, room - len(text))
    return text + _table(HEADINGS, image_rows(results), room - len(text))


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


def _detail(record: JobRecord) -> str:
    return "; ".join([record.detail.partition("\n")[0], *record.warnings])


def _as_markdown(text: str) -> str:
    """Return the text as one table cell, in which no character acts as Markdown or HTML."""
    plain = printable(text[:_CELL_LENGTH]).replace("\n", " ")
    return re.sub(r"[\\`*_\[\]<>&|~$@#!]|:(?=\S)", lambda match: f"&#{ord(match[0])};", plain)
