"""One job as it runs, and what came of it."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from wheelkiln.launcher.api import CompileStats
from wheelkiln.model.plan import Job
from wheelkiln.report.terminal import Progress, Terminal
from wheelkiln.report.text import title
from wheelkiln.system import process
from wheelkiln.system.log import Log

from .reservations import GpuReservation

Status = Literal["passed", "failed", "timeout", "skipped", "blocked"]


@dataclass
class Outcome:
    status: Status
    detail: str
    up_to_date: bool = False
    """Skipped, but its result is there for the jobs that need it."""
    attempts: int = 0
    """How often its script was started."""


@dataclass
class JobContext:
    """A running job's line to the outside: its log, its phase and its launchers' reports."""

    job: Job
    log: Log
    terminal: Terminal
    repeat: str = ""
    compile_stats: CompileStats | None = None
    phases: list[tuple[str, float]] = field(default_factory=list)
    reservation: GpuReservation = field(default_factory=lambda: GpuReservation({}))
    warnings: list[str] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """What its kind adds to the report."""
    started: float = 0
    ended: float = 0

    def enter(self, phase: str) -> None:
        process.check_cancelled()
        self.phases.append((phase, time.time()))
        self.log.write(f"==> {phase}")

    def note(self, message: str) -> None:
        """Log a decision, and show it once however many jobs make it."""
        self.log.write(message)
        self.terminal.say_once(message)

    def warn(self, message: str) -> None:
        self.log.write(f"warning: {message}")
        self.warnings.append(message)
        self.terminal.warn(message)

    def progress(self) -> Progress:
        name = title(msgspec.structs.asdict(self.job))
        phase, since = self.phases[-1] if self.phases else ("", self.started)
        if not self.compile_stats:
            return Progress(name, phase)
        self.compile_stats.update()
        while self.compile_stats.warnings:
            self.terminal.warn(self.compile_stats.warnings.pop(0))
        done = self.compile_stats.files_done
        total = max(done, self.compile_stats.files_planned) if phase == "building" else 0
        hits = self.compile_stats.files_hit
        # At the pace of the files compiled so far; once that is overrun, there is no estimate.
        pace = (self.compile_stats.last_file_at - since) / (done - hits) if done > hits else 0
        left = self.compile_stats.last_file_at + pace * (total - done) - time.time() if total else 0
        return Progress(name, phase, done, total, hits, left)

    def spans(self) -> list[dict[str, Any]]:
        ends = [*(since for _, since in self.phases[1:]), self.ended]
        phases = [
            {"step": phase, "started": since, "seconds": end - since}
            for (phase, since), end in zip(self.phases, ends, strict=False)
        ]
        return phases + (self.compile_stats.spans if self.compile_stats else [])

    def record(self, root: Path, outcome: Outcome) -> dict[str, Any]:
        """Its entry in the report."""
        log = self.log.path
        record = {
            **msgspec.to_builtins(self.job),
            "status": outcome.status,
            "detail": outcome.detail,
            "seconds": round(self.ended - self.started, 3),
            "log": os.path.relpath(log, root) if log and log.exists() else None,
            "repeat": self.repeat,
            "gpus": len(self.reservation.gpus),
        }
        compiled = self.compile_stats and any(
            any(c.values()) for c in self.compile_stats.compiles.values()
        )
        where_they_apply = {
            "up_to_date": outcome.up_to_date,
            "attempts": outcome.attempts,
            "flaky": outcome.status == "passed" and outcome.attempts > 1,
            "warnings": self.warnings,
            **self.fields,
            "compiles": self.compile_stats and compiled and self.compile_stats.compiles,
        }
        return record | {name: value for name, value in where_they_apply.items() if value}
