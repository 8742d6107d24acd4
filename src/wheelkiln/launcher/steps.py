"""Runs each compiler process (a step) under a lease, and retries it alone if memory runs out."""

from __future__ import annotations

import os
import re
import subprocess
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from .events import emit
from .leases import Claim, Lease, leases_for
from .machine import GIB, resident_bytes
from .settings import Settings
from .store import Store, make_key

_DEFAULT_MEMORY = {"cicc": 2 * GIB, "nvcc": 2 * GIB, "c++": 3 * GIB // 2, "cudafe++": GIB}
_SMALL_STEP_MEMORY = GIB // 2
_OUT_OF_MEMORY = re.compile(
    rb"Killed signal terminated program|internal compiler error: Killed|died due to signal 9"
    rb"|terminated with signal 9|^Killed$|virtual memory exhausted|: out of memory allocating"
    rb"|(?:LLVM ERROR|[Cc]atastrophic error): out of memory|instance of 'std::bad_alloc'"
    rb"|Memory allocation failure|^MemoryError$",
    re.MULTILINE,
)


class CompileFailed(Exception):
    """A compiler exited with an error. `status` is 128 + N if signal N killed it."""

    def __init__(self, status: int, output: bytes) -> None:
        super().__init__(status)
        self.status = status if status > 0 else 128 - status
        self.output = output


class LauncherError(Exception):
    """A failure that no compiler diagnostic explains. The job shows the message as the cause."""


class StepResult(NamedTuple):
    """A finished process: its exit status, output, timing and peak memory in bytes."""

    status: int
    output: bytes
    started: float
    seconds: float
    peak: int


def query_compiler(argv: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Run a quick command, such as `gcc -dumpversion`, without a lease, and capture its output."""
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)


class StepRunner:
    """Runs the steps of one source file, and records how much memory each one needed."""

    def __init__(self, settings: Settings, store: Store, file: str, is_check: bool = False) -> None:
        self._is_check = is_check
        self._settings = settings
        self._store = store
        self._file = file
        self.leases = leases_for(settings)
        self._failure: Exception | None = None

    def run(
        self,
        step: str,
        argv: list[str],
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        check: bool = True,
        shares_stdout: bool = False,
    ) -> StepResult:
        """Run `argv` as the step named `step` once there is room, and return its result.

        A step that runs out of memory is retried with no other step running; if that happens again,
        LauncherError is raised. Any other failure raises CompileFailed if `check` is true.
        With `shares_stdout`, the result's output is only the standard error.
        """

        def attempt(*, alone: bool) -> StepResult:
            def estimate() -> Claim:
                return Claim(self._estimate_memory(step), alone)

            with self.leases.hold(estimate, is_check=self._is_check) as lease:
                if self._failure:
                    # Another step of this file has failed. Don't repeat its error for every other
                    # architecture.
                    raise self._failure
                done = _execute(argv, cwd, env, shares_stdout, lease)
            span = {"started": done.started, "seconds": done.seconds, "peak": done.peak}
            emit(self._settings.job, "span", step=step, file=self._file, **span)
            return done

        finished = attempt(alone=False)
        if _ran_out_of_memory(finished):
            message = f"{self._file}: {step} ran out of memory, and is retried alone"
            emit(self._settings.job, "warning", message=message)
            self._record_peak(step, finished.peak * 3 // 2)
            finished = attempt(alone=True)
            if _ran_out_of_memory(finished):
                self._failure = LauncherError(
                    f"out of memory: {step} was killed twice on {self._file}, the second time with "
                    f"no other compile running, at a peak of {finished.peak / GIB:.2f} GiB. "
                    "Give the machine or the container more memory, or split the file."
                )
                raise self._failure
        if finished.status == 0 or not check:
            self._record_peak(step, finished.peak)
            return finished
        self._failure = CompileFailed(finished.status, finished.output)
        raise self._failure

    def _peak_key(self, step: str, file: str) -> str:
        return make_key("peak", self._settings.project, step, file)

    def _recorded_peak(self, step: str, file: str) -> int:
        """Return a step's recorded peak for `file`, or 0. An empty `file` means the project."""
        entry = self._store.get(self._peak_key(step, file), shared=False)
        return int(entry["bytes"]) if entry else 0

    def _estimate_memory(self, step: str) -> int:
        """Return the bytes to claim for a step: this file's recorded peak plus a tenth.

        A new file gets the largest peak that its project has needed, or the default if larger.
        """
        file_peak = self._recorded_peak(step, self._file)
        if file_peak:
            return file_peak * 11 // 10
        return max(self._recorded_peak(step, ""), _DEFAULT_MEMORY.get(step, _SMALL_STEP_MEMORY))

    def _record_peak(self, step: str, peak: int) -> None:
        # One record serves all of a file's architectures, whose peaks differ. So it rises at once
        # and falls only slowly.
        file_peak = max(peak, self._recorded_peak(step, self._file) * 49 // 50)
        self._store.put(
            self._peak_key(step, self._file), {"bytes": b"%d" % file_peak}, shared=False
        )
        if peak > self._recorded_peak(step, ""):
            self._store.put(self._peak_key(step, ""), {"bytes": b"%d" % peak}, shared=False)


def _ran_out_of_memory(finished: StepResult) -> bool:
    if finished.status in (-9, 137):
        return True
    return finished.status != 0 and bool(_OUT_OF_MEMORY.search(finished.output))


def _execute(
    argv: list[str], cwd: str | None, env: dict[str, str] | None, shares_stdout: bool, lease: Lease
) -> StepResult:
    """Run a process to its end, updating `lease` with the memory that it uses."""
    started = time.time()
    process = subprocess.Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=None if shares_stdout else subprocess.PIPE,
        stderr=subprocess.PIPE if shares_stdout else subprocess.STDOUT,
    )
    # If memory runs out, the kernel should kill this process first, because it can be retried.
    with suppress(OSError), open(f"/proc/{process.pid}/oom_score_adj", "w") as file:
        file.write("1000")
    done = threading.Event()

    def keep_lease_current() -> None:
        while not done.wait(0.25):
            with suppress(OSError):
                lease.report(resident_bytes(process.pid))

    watcher = threading.Thread(target=keep_lease_current, daemon=True)
    watcher.start()
    pipe = process.stdout or process.stderr
    assert pipe
    with pipe:
        output = pipe.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    done.set()
    watcher.join()
    return StepResult(
        process.returncode, output, started, time.time() - started, usage.ru_maxrss * 1024
    )
