"""On GitHub Actions: the step summary, annotations, and the logs of what failed."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from wheelkiln.model.plan import Skipped
from wheelkiln.model.results import FAILURES, JobRecord, JobResult
from wheelkiln.system.log import redact
from wheelkiln.system.units import printable

from .files import log_tail
from .markdown import summary_of

# GitHub drops a summary of over 1 MiB whole.
_SUMMARY_BYTES = 900_000


def report_to_github(root: Path, results: Sequence[JobResult], skipped: Sequence[Skipped]) -> None:
    """Annotate the jobs and write the step summary, if this run is on GitHub Actions."""
    if _is_on_github():
        for job, record in results:
            _annotate(root, job.title, record)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with suppress(OSError), open(summary, "ab") as file:
            file.write(summary_of(results, skipped, _SUMMARY_BYTES - file.tell()))


def annotate_warning(title: str, message: str) -> None:
    """On GitHub Actions, show a warning on the run's page."""
    if _is_on_github():
        _print_annotation("warning", title, message)


def write_outputs(path: str, outputs: Mapping[str, str]) -> None:
    """Append step outputs to the `GITHUB_OUTPUT` file. No value may hold a newline."""
    with open(path, "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def _annotate(root: Path, title: str, record: JobRecord) -> None:
    """Print a job's errors and warnings as annotations, and the end of its log if it failed."""
    notes = [("warning", warning) for warning in record.warnings]
    if record.status in FAILURES:
        print(f"::group::{_escape(title)}: the end of its log")
        # The runner obeys any line like `::add-mask::`, and a log holds users' scripts' output.
        # https://docs.github.com/en/actions/using-workflows/workflow-commands-for-github-actions
        token = os.urandom(16).hex()
        print(f"::stop-commands::{token}\n{log_tail(root, record)}\n::{token}::")
        print("::endgroup::")
        notes.append(("error", record.detail))
    elif record.flaky or (record.status == "skipped" and not record.up_to_date):
        notes.append(("warning", f"{record.shown_status}: {record.detail}"))
    for level, message in notes:
        _print_annotation(level, title, message)


def _print_annotation(level: str, title: str, message: str) -> None:
    label = _escape(title).replace(":", "%3A").replace(",", "%2C")
    print(f"::{level} title={label}::{_escape(message)}", flush=True)


def _is_on_github() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _escape(text: str) -> str:
    return printable(redact(text)).replace("%", "%25").replace("\n", "%0A")
