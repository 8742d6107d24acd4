"""A nightly's badges, in the format of shields.io's endpoint badges."""

import re
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.model.results import JobRecord, JobResult
from wheelkiln.system.files import OUTPUT_FOLDER, write_json


def write_badges(root: Path, results: Sequence[JobResult]) -> None:
    """Write one badge for the whole run, and one for each name. A test counts for its subject."""
    folder = root / OUTPUT_FOLDER / "badges"
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.json"):
        old.unlink()
    jobs = {job.id: job for job, _ in results}
    groups = {"nightly": [record for _, record in results]}
    for job, record in results:
        subject = jobs[job.verifies or job.id]
        groups.setdefault(f"{subject.kind} {subject.name}", []).append(record)
    for label, records in groups.items():
        name = re.sub(r"[^\w.]+", "-", label, flags=re.ASCII)[:200]
        write_json(folder / f"{name}.json", _badge(label, records))


def _badge(label: str, records: list[JobRecord]) -> dict[str, object]:
    passed = [record for record in records if record.status == "passed" or record.up_to_date]
    if not all(record.is_ok for record in records):
        color = "red"
    else:
        color = "brightgreen" if len(passed) == len(records) else "yellow"
    message = f"{len(passed)}/{len(records)} passed"
    return {"schemaVersion": 1, "label": label, "message": message, "color": color}
