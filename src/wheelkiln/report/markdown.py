"""A run's summary as Markdown."""

import re
import sys
from collections.abc import Sequence

from wheelkiln.model.plan import Skipped
from wheelkiln.model.results import FAILURES, JobResult
from wheelkiln.system.units import duration, printable, size

IMAGE_HEADINGS = ("Image", "Tag", "Digest", "Size", "Status", "Tests")
_CELL_LENGTH = 300


def summary_of(
    results: Sequence[JobResult], skipped: Sequence[Skipped], room: int = sys.maxsize
) -> bytes:
    """Return the summary, cut to about `room` bytes."""
    # Failures come first, so that they are never among what is cut.
    rows = []
    for job, record in sorted(results, key=lambda result: result.record.status not in FAILURES):
        detail = "; ".join([record.detail.partition("\n")[0], *record.warnings])
        time = duration(record.seconds)
        rows.append((job.title, record.shown_status, time, str(record.gpus), detail))
    rows += [(entry.title, "not selected", "", "", entry.reason) for entry in skipped]

    text = b"### wheelkiln\n\n"
    if not results:
        text += b"No job was selected.\n\n"
    text += _table(("Job", "Status", "Time", "GPUs", "Detail"), rows, room - len(text))
    return text + _table(IMAGE_HEADINGS, image_rows(results), room - len(text))


def image_rows(results: Sequence[JobResult]) -> list[list[str]]:
    """Return a row for each job that makes an image, with the status of that image's test."""
    tests = {job.verifies: record.shown_status for job, record in results if job.verifies}
    rows = []
    for job, record in results:
        if job.tags and not job.verifies:
            image = record.image
            stored = [image.digest or "not pushed", size(image.size)] if image else ["", ""]
            status = "reused" if record.up_to_date else record.status
            name = job.tags[0]
            if record.up_to_date and job.conditional and job.id not in tests:
                # A base that is only needed doesn't get this run's tag.
                name = re.sub(r"^([^@]*):[\w.-]+$", r"\1", name)
            rows.append([job.name, name, *stored, status, tests.get(job.id, "none")])
    return rows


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


def _as_markdown(text: str) -> str:
    """Return the text as one table cell, in which no character acts as Markdown or HTML."""
    plain = printable(text[:_CELL_LENGTH]).replace("\n", " ")
    return re.sub(r"[\\`*_\[\]<>&|~$@#!]|:(?=\S)", lambda match: f"&#{ord(match[0])};", plain)
