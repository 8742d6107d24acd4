"""Running a plan's jobs on this machine. A failure blocks only the jobs that need it."""

import os
import signal
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from .. import process
from ..compiler.events import Tally
from ..compiler.machine import GIB, Machine
from ..errors import Cancelled, WheelkilnError, disk_full, explain
from ..report import files
from ..report.log import Log, redact
from ..report.terminal import Progress, Terminal
from ..report.text import title
from .plan import Job

Status = Literal["passed", "failed", "timeout", "skipped", "blocked"]


@dataclass
class Outcome:
    status: Status
    detail: str
    up_to_date: bool = False
    """Skipped, but its result is there for the jobs that need it."""


@dataclass
class Activity:
    """A running job's line to the outside: its log, its phase and its launchers' reports."""

    job: Job
    log: Log
    terminal: Terminal
    repeat: str = ""
    tally: Tally | None = None
    phases: list[tuple[str, float]] = field(default_factory=list)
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

    def progress(self) -> Progress:
        name = title(msgspec.structs.asdict(self.job))
        phase, since = self.phases[-1] if self.phases else ("", self.started)
        if not self.tally:
            return Progress(name, phase)
        self.tally.update()
        while self.tally.warnings:
            self.terminal.warn(self.tally.warnings.pop(0))
        done = self.tally.files_done
        total = max(done, self.tally.files_planned) if phase == "building" else 0
        hits = self.tally.files_hit
        # At the pace of the files compiled so far; once that is overrun, there is no estimate.
        pace = (self.tally.last_file_at - since) / (done - hits) if done > hits else 0
        left = self.tally.last_file_at + pace * (total - done) - time.time() if total else 0
        return Progress(name, phase, done, total, hits, left)

    def spans(self) -> list[dict[str, Any]]:
        ends = [*(since for _, since in self.phases[1:]), self.ended]
        phases = [
            {"step": phase, "started": since, "seconds": end - since}
            for (phase, since), end in zip(self.phases, ends, strict=False)
        ]
        return phases + (self.tally.spans if self.tally else [])


def jobs_at_once() -> int:
    """Enough to keep the compilers fed while some jobs install, wait for a hit, or check.

    Leases limit the compilers; this limits what runs beside them, such as each build's torch.
    """
    machine = Machine()
    return max(1, min(max(4, machine.cores() // 2), machine.memory().available // (3 * GIB)))


def execute(
    root: Path, jobs: Sequence[Job], work: Callable[[Activity], Outcome], terminal: Terminal
) -> bool:
    """Run the jobs and write the report, also when interrupted. Gives whether all went well."""
    started = time.monotonic()
    logs = files.new_log_folder(root)
    activities = [Activity(job, Log(logs / f"{job.id}.log"), terminal) for job in jobs]
    outcomes: dict[str, Outcome] = {}
    try:
        with terminal:
            _schedule(root, activities, outcomes, work, terminal)
    finally:
        never_started = Outcome("blocked", "the run was interrupted")
        records = [_record(root, a, outcomes.get(a.job.id, never_started)) for a in activities]
        terminal.close_with(records, time.monotonic() - started)
        files.write_report(root, records)
        files.write_trace(
            root, {title(r): a.spans() for r, a in zip(records, activities, strict=True)}
        )
    return all(outcome.status in ("passed", "skipped") for outcome in outcomes.values())


def _schedule(
    root: Path,
    activities: list[Activity],
    outcomes: dict[str, Outcome],
    work: Callable[[Activity], Outcome],
    terminal: Terminal,
) -> None:
    waiting = list(activities)
    running: dict[Future[Outcome], Activity] = {}
    limit = jobs_at_once()

    def finish(activity: Activity, outcome: Outcome) -> None:
        outcomes[activity.job.id] = outcome
        activity.log.write(f"==> {outcome.status}: {outcome.detail}")
        activity.progress()
        terminal.finished(_record(root, activity, outcome))

    with ThreadPoolExecutor(limit) as pool:
        try:
            while waiting or running:
                for activity in [a for a in waiting if all(n in outcomes for n in a.job.needs)]:
                    unmet = [n for n in activity.job.needs if not _satisfies(outcomes[n])]
                    if unmet:
                        finish(activity, Outcome("blocked", f"it needs {unmet[0]}"))
                    elif len(running) < limit:
                        running[pool.submit(_attempt, work, activity)] = activity
                    else:
                        continue
                    waiting.remove(activity)
                for future in wait(running, 0.2, FIRST_COMPLETED).done:
                    finish(running.pop(future), future.result())
                terminal.show([a.progress() for a in running.values()], len(waiting))
        except BaseException:
            # A second Ctrl-C must not cut the clean-up short.
            previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
            process.cancel()
            wait(running)
            signal.signal(signal.SIGINT, previous)
            for future, activity in running.items():
                finish(activity, future.result())
            raise


def _satisfies(outcome: Outcome) -> bool:
    return outcome.status == "passed" or outcome.up_to_date


def _attempt(work: Callable[[Activity], Outcome], activity: Activity) -> Outcome:
    activity.started = time.time()
    try:
        return work(activity)
    except Cancelled:
        return Outcome("failed", "interrupted; finished files are in the cache")
    except WheelkilnError as error:
        full = "No space left on device" in str(error) + getattr(error, "output", "")
        return Outcome("failed", disk_full() if full else redact(str(error)))
    except OSError as error:
        return Outcome("failed", redact(explain(error)))
    except Exception as error:
        activity.log.write(traceback.format_exc())
        return Outcome("failed", redact(f"a bug in wheelkiln ({error!r}); the log has the details"))
    finally:
        activity.ended = time.time()


def _record(root: Path, activity: Activity, outcome: Outcome) -> dict[str, Any]:
    log = activity.log.path
    record = {
        **msgspec.structs.asdict(activity.job),
        "status": outcome.status,
        "detail": outcome.detail,
        "seconds": round(activity.ended - activity.started, 3),
        "log": os.path.relpath(log, root) if log and log.exists() else None,
        "repeat": activity.repeat,
    }
    if outcome.up_to_date:
        record["up_to_date"] = True
    if activity.tally and any(any(c.values()) for c in activity.tally.compiles.values()):
        record["compiles"] = activity.tally.compiles
    return record
