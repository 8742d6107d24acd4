"""Progress while jobs run: a live table on a terminal, plain lines anywhere else."""

import os
import textwrap
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from wheelkiln.model.results import FAILURES, JobRecord, JobResult
from wheelkiln.system.console import safe_text
from wheelkiln.system.units import counted, duration, printable

from .markdown import IMAGE_HEADINGS, image_rows

_STYLES = {"passed": "green", "skipped": "yellow", "flaky": "yellow", "blocked": "red"}
_STYLES |= dict.fromkeys(FAILURES, "bold red")
_PLAIN_INTERVAL = 15
_HEARTBEAT = 120


@dataclass(frozen=True)
class Progress:
    """How far one running job has come."""

    title: str
    phase: str
    done: int = 0
    total: int = 0
    hits: int = 0
    seconds_left: float = 0

    @property
    def files(self) -> str:
        """The counts of compiled files and cache hits, or nothing if the job isn't compiling."""
        if not self.total:
            return ""
        return f"{self.done}/{self.total} files, {counted(self.hits, 'hit')}"

    @property
    def time_left(self) -> str:
        """The estimate of the remaining time, or nothing if there is none."""
        return f"about {duration(self.seconds_left)} left" if self.seconds_left >= 1 else ""


class Terminal:
    """Prints a run's messages and progress, from any thread."""

    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
        can_redraw = self._console.is_terminal and not self._console.is_dumb_terminal
        self._live: Live | None = None
        if can_redraw and not os.environ.get("CI"):
            self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._last_lines: dict[str, tuple[Progress, float]] = {}
        self._printed: set[str] = set()
        self._printing = threading.Lock()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    def say(self, message: str, style: str = "") -> None:
        """Print a message, with secrets hidden and control characters escaped."""
        # A terminal that was closed must not keep the run from cleaning up.
        with self._printing, suppress(OSError):
            self._console.print(Text(safe_text(message), style), soft_wrap=True)

    def say_once(self, message: str, style: str = "") -> None:
        """Print a message, unless it has been printed before."""
        if message not in self._printed:
            self._printed.add(message)
            self.say(message, style)

    def warn(self, message: str) -> None:
        """Print a warning, unless it has been printed before."""
        self.say_once(f"warning: {message}", "yellow")

    def show(self, running: Sequence[Progress], waiting: int) -> None:
        """Redraw the live table or, without one, print a line for each job that has moved on."""
        if self._live:
            table = Table.grid(padding=(0, 2))
            for job in running:
                cells = (printable(job.title), job.phase, job.files, job.time_left)
                table.add_row(*map(Text, cells))
            if waiting:
                table.add_row(Text(f"{waiting} more waiting", "dim"))
            with suppress(OSError):
                self._live.update(table, refresh=True)
            return
        for job in running:
            if self._needs_new_line(job):
                self._last_lines[job.title] = job, time.monotonic()
                parts = filter(None, (job.phase, job.files, job.time_left))
                self.say(f"{job.title}: {', '.join(parts)}")

    def finished(self, result: JobResult) -> None:
        """Print one line for a job that has just ended."""
        job, record = result
        summary = record.detail.partition("\n")[0]
        self.say(f"{job.title}: {record.status}: {summary}", _STYLES.get(record.status, ""))

    def close_with(self, results: Sequence[JobResult], seconds: float) -> None:
        """Print the closing tables, the details of each failure, and the totals."""
        if not results:
            self.say("No job was selected.")
            return
        rows = [["job", "status", "time", "GPUs", "cache hits"]]
        for job, record in results:
            gpus = str(record.gpus) if record.attempts else ""
            took = duration(record.seconds)
            rows.append([job.title, record.shown_status, took, gpus, _hits(record)])
        filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
        self._table(list(zip(*filled, strict=True)))
        if images := image_rows(results):
            self._table([[heading.lower() for heading in IMAGE_HEADINGS], *images])

        for job, record in results:
            if record.status in FAILURES:
                self.say(f"\n{job.title} failed:", _STYLES["failed"])
                self.say(textwrap.indent(record.detail, "  "))
                self.say(f"  log:    {record.log}")
                if record.repeat:
                    self.say(f"  repeat: {record.repeat}")
        counts = Counter(record.shown_status for _, record in results)
        totals = ", ".join(f"{count} {status}" for status, count in counts.items())
        self.say(f"\n{totals} in {duration(seconds)}")

    def _table(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self.say("")
        for row in rows:
            line = "  ".join(map(str.ljust, row, widths)).rstrip()
            self.say(line, "bold" if row is rows[0] else _STYLES.get(row[1], ""))

    def _needs_new_line(self, job: Progress) -> bool:
        """Return whether the job has entered a new phase, or its last line is old."""
        last, printed_at = self._last_lines.get(job.title, (None, 0.0))
        if last is None or last.phase != job.phase:
            return bool(job.phase)
        quiet = time.monotonic() - printed_at
        return quiet > (_PLAIN_INTERVAL if job.files != last.files else _HEARTBEAT)


def _hits(record: JobRecord) -> str:
    return ", ".join(
        f"{step} {count['hit']}/{count['hit'] + count['miss']}"
        for step, count in record.compiles.items()
        if count["hit"] + count["miss"]
    )
