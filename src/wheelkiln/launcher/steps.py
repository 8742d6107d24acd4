"""Running one compiler process under a lease, and again alone if memory runs out."""

from __future__ import annotations

import os
import re
import subprocess
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from .events import emit
from .leases import Claim, Lease, Leases
from .machine import GIB, resident_bytes
from .settings import Settings
from .store import Store, make_key

_FIRST_GUESS = {"cicc": 2 * GIB, "nvcc": 2 * GIB, "c++": 3 * GIB // 2, "cudafe++": GIB}
_SMALL_STEP = GIB // 2
_OUT_OF_MEMORY = re.compile(
    rb"Killed signal terminated program|internal compiler error: Killed|died due to signal 9"
    rb"|terminated with signal 9|^Killed$|virtual memory exhausted|: out of memory allocating"
    rb"|(?:LLVM ERROR|[Cc]atastrophic error): out of memory|instance of 'std::bad_alloc'"
    rb"|Memory allocation failure|^MemoryError$",
    re.MULTILINE,
)


class CompileFailed(Exception):
    def __init__(self, status: int, output: bytes) -> None:
        super().__init__(status)
        self.status = status if status > 0 else 128 - status
        self.output = output


class LauncherError(Exception):
    """A failure that no compiler diagnostic explains; the job shows it as the cause."""


class StepResult(NamedTuple):
    status: int
    output: bytes
    started: float
    seconds: float
    peak: int


def ask(argv: list[str]) -> subprocess.CompletedProcess[bytes]:
    """Put a quick question to a compiler; it needs no lease."""
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)


class StepRunner:
    """Runs the steps of one source file."""

    def __init__(self, settings: Settings, store: Store, file: str) -> None:
        self._settings = settings
        self._store = store
        self._file = file
        self._leases = Leases(os.path.join(settings.machine, "leases"), settings.cores)
        self._failure: Exception | None = None

    def run(
        self,
        step: str,
        argv: list[str],
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        check: bool = True,
    ) -> StepResult:
        finished = self._attempt(step, argv, cwd, env, alone=False)
        if _ran_out_of_memory(finished):
            message = f"{self._file}: {step} ran out of memory, and is retried alone"
            emit(self._settings.job, "warning", message=message)
            self._remember(step, finished.peak * 3 // 2)
            finished = self._attempt(step, argv, cwd, env, alone=True)
            if _ran_out_of_memory(finished):
                self._failure = LauncherError(
                    f"out of memory: {step} was killed twice on {self._file}, the second time with "
                    f"no other compile running, at a peak of {finished.peak / GIB:.2f} GiB. "
                    "Give the machine or the container more memory, or split the file."
                )
                raise self._failure
        if finished.status == 0 or not check:
            self._remember(step, finished.peak)
            return finished
        self._failure = CompileFailed(finished.status, finished.output)
        raise self._failure

    def _attempt(
        self, step: str, argv: list[str], cwd: str | None, env: dict[str, str] | None, alone: bool
    ) -> StepResult:
        with self._leases.hold(lambda: Claim(self._estimate(step), alone)) as lease:
            if self._failure:
                # The same error in eight more architectures would tell nobody anything.
                raise self._failure
            finished = _execute(argv, cwd, env, lease)
        emit(
            self._settings.job,
            "span",
            step=step,
            file=self._file,
            started=finished.started,
            seconds=finished.seconds,
            peak=finished.peak,
        )
        return finished

    def _peak_key(self, step: str, file: str) -> str:
        return make_key("peak", self._settings.project, step, file)

    def _recorded(self, step: str, file: str) -> int:
        entry = self._store.get(self._peak_key(step, file), shared=False)
        return int(entry["bytes"]) if entry else 0

    def _estimate(self, step: str) -> int:
        """This file's last peak; for a new file, the largest that its project has needed."""
        own = self._recorded(step, self._file)
        if own:
            return own * 11 // 10
        return max(self._recorded(step, ""), _FIRST_GUESS.get(step, _SMALL_STEP))

    def _remember(self, step: str, peak: int) -> None:
        # Architectures of one file differ, so a record falls slowly and rises at once.
        own = max(peak, self._recorded(step, self._file) * 49 // 50)
        self._store.put(self._peak_key(step, self._file), {"bytes": b"%d" % own}, shared=False)
        if peak > self._recorded(step, ""):
            self._store.put(self._peak_key(step, ""), {"bytes": b"%d" % peak}, shared=False)


def _ran_out_of_memory(finished: StepResult) -> bool:
    if finished.status in (-9, 137):
        return True
    return finished.status != 0 and bool(_OUT_OF_MEMORY.search(finished.output))


def _execute(
    argv: list[str], cwd: str | None, env: dict[str, str] | None, lease: Lease
) -> StepResult:
    started = time.time()
    process = subprocess.Popen(
        argv,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    # If memory does run out, the kernel should kill what we can retry.
    with suppress(OSError), open(f"/proc/{process.pid}/oom_score_adj", "w") as file:
        file.write("1000")
    done = threading.Event()

    def keep_lease_current() -> None:
        while not done.wait(0.25):
            with suppress(OSError):
                lease.report(resident_bytes(process.pid))

    watcher = threading.Thread(target=keep_lease_current, daemon=True)
    watcher.start()
    assert process.stdout
    with process.stdout:
        output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    done.set()
    watcher.join()
    return StepResult(
        process.returncode, output, started, time.time() - started, usage.ru_maxrss * 1024
    )
