"""The table of a run's images, and the badges of a nightly."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .files import FOLDER, write_json
from .text import size, status_of

Record = Mapping[str, Any]

HEADINGS = ("Image", "Tag", "Digest", "Size", "Status", "Tests")


def image_rows(jobs: Sequence[Record]) -> list[tuple[str, ...]]:
    tests = {job["needs"][0]: job for job in jobs if job["kind"] == "test" and "tags" in job}
    rows: list[tuple[str, ...]] = []
    for job in (job for job in jobs if job["kind"] == "image"):
        image, test = job.get("image", {}), tests.get(job["id"])
        digest = image.get("digest") or ("not pushed" if image else "")
        status = "reused" if job.get("up_to_date") else job["status"]
        shown = (digest, size(image["size"]) if image else "", status)
        rows.append((job["name"], job["tags"][0], *shown, status_of(test) if test else "none"))
    return rows


def write_badges(root: Path, jobs: Sequence[Record]) -> None:
    """For shields.io's endpoint badges: one for the whole, and one for each name."""
    folder = root / FOLDER / "badges"
    folder.mkdir(exist_ok=True)
    for old in folder.glob("*.json"):
        old.unlink()
    groups: dict[str, list[Record]] = {"nightly": list(jobs)}
    for job in jobs:
        kind = "image" if "tags" in job else "wheel" if job["kind"] == "test" else job["kind"]
        groups.setdefault(f"{kind} {job['name']}", []).append(job)
    for label, group in groups.items():
        good = sum(job["status"] == "passed" or "up_to_date" in job for job in group)
        bad = sum(job["status"] not in ("passed", "skipped") for job in group)
        color = "red" if bad else "brightgreen" if good == len(group) else "yellow"
        badge = {"label": label, "message": f"{good}/{len(group)} passed", "color": color}
        name = re.sub(r"[^\w.]+", "-", label, flags=re.ASCII)[:200]
        write_json(folder / f"{name}.json", {"schemaVersion": 1, **badge})
