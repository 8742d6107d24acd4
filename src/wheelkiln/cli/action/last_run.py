"""Reads what the run that has just ended says about its release."""

from pathlib import Path

from wheelkiln.model.results import JobRecord, Report
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.formats import load_document


def release_record(root: Path) -> JobRecord | None:
    """Return the publish job's record, or None if the run had no such job."""
    report = load_document(root / OUTPUT_FOLDER / "report.json", Report, "Run the job again.")
    return next((record for record in report.jobs if record.kind == "publish"), None)
