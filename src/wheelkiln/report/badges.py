"""A nightly's badges, in the format of shields.io's endpoint badges."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.model.results import JobRecord, JobResult
from wheelkiln.system.files import OUTPUT_FOLDER, write_json
from wheelkiln.system.hashing import make_key

BADGE_FOLDER = f"{OUTPUT_FOLDER}/badges"


def remove_badges(root: Path) -> None:
    """Delete an earlier nightly's badges."""
    for old in (root / BADGE_FOLDER).glob("*.json"):
        old.unlink(missing_ok=True)


def write_badges(root: Path, results: Sequence[JobResult]) -> None:
    """Write one badge for the whole run, and one for each name. A test counts for its subject."""
    remove_badges(root)
    folder = root / BADGE_FOLDER
    folder.mkdir(exist_ok=True)
    jobs = {job.id: job for job, _ in results}
    groups = {"nightly": [record for _, record in results]}
    for job, record in results:
        subject = jobs[job.verifies or job.id]
        groups.setdefault(f"{subject.kind} {subject.name}", []).append(record)
    labels_per_stem = Counter(map(_file_stem, groups))
    for label, records in sorted(groups.items()):
        stem = _file_stem(label)
        path = folder / f"{stem}.json"
        # Of `a-b` and `a/b`, the name that the file spells exactly keeps the plain file name.
        owns_stem = labels_per_stem[stem] == 1 or stem == label.replace(" ", "-", 1)
        # On a disk that ignores case, the badge of `A` is already at the path of `a`.
        if not owns_stem or path.exists():
            path = folder / f"{stem}-{make_key(label)[:8]}.json"
        write_json(path, _badge(label, records))


def _file_stem(label: str) -> str:
    """Return a badge's plain file name. READMEs link to it, so this rule must not change."""
    return re.sub(r"[^\w.]+", "-", label, flags=re.ASCII)[:200]


def _badge(label: str, records: list[JobRecord]) -> dict[str, object]:
    passed = [record for record in records if record.status == "passed" or record.up_to_date]
    if not all(record.is_ok for record in records):
        color = "red"
    else:
        color = "brightgreen" if len(passed) == len(records) else "yellow"
    message = f"{len(passed)}/{len(records)} passed"
    return {"schemaVersion": 1, "label": label, "message": message, "color": color}
