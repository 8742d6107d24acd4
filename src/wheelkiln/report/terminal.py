"""Progress while jobs run: a live table on a terminal, plain lines anywhere else."""

import os
import re
import textwrap
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from wheelkiln.system.log import redact

from .github import commands_paused
from .images import HEADINGS, image_rows
from .text import FAILURES, duration, printable, status_of, title

_STYLES = {"passed": "green", "skipped": "yellow", "flaky": "yellow", "blocked": "red"}
_STYLES |= dict.fromkeys(FAILURES, "bold red")
_COMMAND = re.compile(r"^\s*::|##\[", re.MULTILINE)
_PLAIN_INTERVAL = 15
_HEARTBEAT = 120


@dataclass(frozen=True)
class Progress:
    title: str
    phase: str
    done: int = 0
    total: int = 0
    hits: int = 0
    seconds_left: float = 0

    @property
    def files(self) -> str:
        if not self.total:
            return ""
        return f"{self.done}/{self.total} files, {self.hits} hit{'s' * (self.hits != 1)}"

    @property
    def time_left(self) -> str:
        return f"about {duration(self.seconds_left)} left" if self.seconds_left >= 1 else ""


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
        live = self._console.is_terminal and not self._console.is_dumb_terminal
        self._live = (
            Live(console=self._console, transient=True, auto_refresh=False)
            if live and not os.environ.get("CI")
            else None
        )
        self._last_lines: dict[str, tuple[Progress, float]] = {}
        self._said: set[str] = set()
        self._saying = threading.Lock()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def say(self, message: str, style: str = "") -> None:
        text = printable(message)
        with self._saying, commands_paused() if _COMMAND.search(text) else nullcontext():
            self._console.print(Text(text, style), soft_wrap=True)

    def say_once(self, message: str, style: str = "") -> None:
        if message not in self._said:
            self._said.add(message)
            self.say(redact(message), style)

    def warn(self, message: str) -> None:
        self.say_once(f"warning: {message}", "yellow")

    def show(self, running: Sequence[Progress], waiting: int) -> None:
        if self._live:
            table = Table.grid(padding=(0, 2))
            for job in running:
                cells = (printable(job.title), job.phase, job.files, job.time_left)
                table.add_row(*map(Text, cells))
            if waiting:
                table.add_row(Text(f"{waiting} more waiting", "dim"))
            self._live.update(table, refresh=True)
            return
        for job in running:
            if self._is_news(job):
                self._last_lines[job.title] = job, time.monotonic()
                self.say(
                    f"{job.title}: {', '.join(filter(None, (job.phase, job.files, job.time_left)))}"
                )

    def finished(self, job: Mapping[str, Any]) -> None:
        summary = job["detail"].partition("\n")[0]
        self.say(f"{title(job)}: {job['status']}: {summary}", _STYLES.get(job["status"], ""))

    def close_with(self, jobs: Sequence[Mapping[str, Any]], seconds: float) -> None:
        if not jobs:
            self.say("No job was selected.")
            return
        rows = [["job", "status", "time", "GPUs", "cache hits"]]
        for job in jobs:
            gpus = str(job["gpus"]) if "attempts" in job else ""
            rows.append([title(job), status_of(job), duration(job["seconds"]), gpus, _hits(job)])
        for column in (4, 3):
            if not any(row[column] for row in rows[1:]):
                rows = [row[:column] + row[column + 1 :] for row in rows]
        self._table(rows)
        if images := image_rows(jobs):
            self._table([[heading.lower() for heading in HEADINGS], *images])
        for job in jobs:
            if job["status"] in FAILURES:
                self.say(f"\n{title(job)} failed:", _STYLES["failed"])
                self.say(textwrap.indent(job["detail"].expandtabs(4), "  "))
                self.say(f"  log:    {job['log']}")
                if job["repeat"]:
                    self.say(f"  repeat: {job['repeat']}")
        statuses = [row[1] for row in rows[1:]]
        counts = [f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses)]
        self.say(f"\n{', '.join(counts)} in {duration(seconds)}")

    def _table(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        self.say("")
        for row in rows:
            line = "  ".join(map(str.ljust, row, widths)).rstrip()
            self.say(line, "bold" if row is rows[0] else _STYLES.get(row[1], ""))

    def _is_news(self, job: Progress) -> bool:
        last, said = self._last_lines.get(job.title, (None, 0.0))
        if last is None or last.phase != job.phase:
            return bool(job.phase)
        quiet = time.monotonic() - said
        return quiet > (_PLAIN_INTERVAL if job.files != last.files else _HEARTBEAT)


def _hits(job: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{step} {count['hit']}/{count['hit'] + count['miss']}"
        for step, count in job.get("compiles", {}).items()
        if count["hit"] + count["miss"]
    )
