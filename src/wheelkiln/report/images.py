"""The table of a run's images."""

from collections.abc import Sequence

from wheelkiln.model.results import JobResult
from wheelkiln.system.units import size

HEADINGS = ("Image", "Tag", "Digest", "Size", "Status", "Tests")


def image_rows(results: Sequence[JobResult]) -> list[tuple[str, ...]]:
    """Return a row for each job that makes an image, with the status of that image's test."""
    tests = {job.verifies: record.shown_status for job, record in results if job.verifies}
    rows: list[tuple[str, ...]] = []
    for job, record in results:
        if job.tags and not job.verifies:
            image = record.image
            digest = (image.digest or "not pushed") if image else ""
            status = "reused" if record.up_to_date else record.status
            shown_size = size(image.size) if image else ""
            rows.append(
                (job.name, job.tags[0], digest, shown_size, status, tests.get(job.id, "none"))
            )
    return rows
