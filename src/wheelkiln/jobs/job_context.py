"""The state of one job while it runs."""

import os
import time
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from wheelkiln.launcher.api import CompileStats, Leases, Settings, leases_for
from wheelkiln.model.plan import Job
from wheelkiln.model.results import JobDetails, JobRecord, Outcome
from wheelkiln.report.terminal import Progress, Terminal
from wheelkiln.system import process
from wheelkiln.system.log import Log, redact

from .reservations import GpuReservation


class Postponed(Exception):
    """Ends a job for now. It starts again once another job has ended, with whatever result."""

    def __init__(self, job_id: str) -> None:
        super().__init__(job_id)
        self.job_id = job_id


@dataclass
class JobContext:
    """What a running job writes to: its log, its current phase, and its part of the report."""

    job: Job
    log: Log
    terminal: Terminal
    repeat: str = ""
    """The command that runs this job alone."""
    compile_stats: CompileStats | None = None
    leases: Leases | None = None
    reservation: GpuReservation = field(default_factory=lambda: GpuReservation({}))
    warnings: list[str] = field(default_factory=list)
    details: JobDetails = field(default_factory=JobDetails)
    unfinished: Container[str] = ()
    """The ids of this machine's jobs that have not ended."""
    started: float = 0
    ended: float = 0
    _phases: list[tuple[str, float]] = field(default_factory=list)
    _is_compiling: bool = False

    def enter(self, phase: str, *, compiles: bool = False) -> None:
        """Start a phase. If it `compiles`, the progress line counts its files."""
        process.check_cancelled()
        self._phases.append((phase, time.time()))
        self._is_compiling = compiles
        self.log.write(f"==> {phase}")

    def follow_compiles(self, launcher: Settings) -> None:
        """Count the compiles of the launcher that has these settings."""
        self.compile_stats, self.leases = CompileStats(launcher.job), leases_for(launcher)

    def wait_for(self, job_id: str) -> None:
        """Postpone this job if another has yet to end. Blocking would hold the place it needs."""
        if job_id in self.unfinished:
            raise Postponed(job_id)

    def note(self, message: str) -> None:
        """Log a decision, and show it once however many jobs make it."""
        self.log.write(message)
        self.terminal.say_once(message)

    def warn(self, message: str) -> None:
        """Put a warning into the log, the report and the terminal."""
        self.log.write(f"warning: {message}")
        self.warnings.append(message)
        self.terminal.warn(message)

    def progress(self) -> Progress:
        """Read the launcher's new events, show their warnings, and return the job's progress."""
        phase, since = self._phases[-1] if self._phases else ("", self.started)
        stats = self.compile_stats
        if not stats:
            return Progress(self.job.title, phase)
        stats.update()
        while stats.warnings:
            if (warning := stats.warnings.pop(0)) not in self.warnings:
                self.warn(warning)
        if self._is_compiling and self.leases and self.leases.other_runs_hold_every_core():
            phase += ", waiting for the cores that another run holds"
        done, hits = stats.files_done, stats.files_hit
        total = max(done, stats.files_planned) if self._is_compiling else 0
        # The estimate assumes the pace so far. Once it has passed, none is shown.
        pace = (stats.last_file_at - since) / (done - hits) if done > hits else 0
        left = stats.last_file_at + pace * (total - done) - time.time() if total else 0
        return Progress(self.job.title, phase, done, total, hits, left)

    def spans(self) -> list[dict[str, Any]]:
        """Return the job's phases and compiler steps, for the trace."""
        ends = [*(since for _, since in self._phases[1:]), self.ended]
        phases = [
            {"step": phase, "started": since, "seconds": end - since}
            for (phase, since), end in zip(self._phases, ends, strict=False)
        ]
        return phases + (self.compile_stats.spans if self.compile_stats else [])

    def record(self, root: Path, outcome: Outcome) -> JobRecord:
        """Return the job's entry in the report, with secrets hidden."""
        log = self.log.path
        compiles = self.compile_stats.compiles if self.compile_stats else {}
        not_cached = self.compile_stats.not_cached if self.compile_stats else {}
        real_headers = self.compile_stats.real_headers if self.compile_stats else {}
        has_compiled = any(any(counts.values()) for counts in compiles.values())
        return JobRecord(
            **self.job.info(),
            **msgspec.structs.asdict(self.details),
            status=outcome.status,
            detail=redact(outcome.detail),
            seconds=round(self.ended - self.started, 3),
            log=os.path.relpath(log, root) if log and log.exists() else None,
            repeat=redact(self.repeat),
            gpus=len(self.reservation.gpus),
            up_to_date=outcome.up_to_date,
            attempts=outcome.attempts,
            flaky=outcome.status == "passed" and outcome.attempts > 1,
            warnings=[redact(warning) for warning in self.warnings],
            compiles=compiles if has_compiled else {},
            not_cached={file: redact(reason) for file, reason in not_cached.items()},
            real_headers={file: redact(reason) for file, reason in real_headers.items()},
        )


JobRunner = Callable[[JobContext], Outcome]
"""Runs one job. It may be called from several threads at once."""
