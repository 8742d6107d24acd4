"""Starts every child process, so that none outlives the run."""

import errno
import math
import os
import select
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import Cancelled, DiskFull, WheelkilnError

from .excerpt import excerpt
from .log import Log, LoggedOutput, redact
from .python_libraries import with_python_libraries

Argv = Sequence[str | Path]
_Handler = Callable[..., object] | signal.Handlers

TAG_VARIABLE = "WHEELKILN_RUN"
_BLOCK = 1 << 16
_ENDING_SECONDS = 10
_ANSWER_SECONDS = 300
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Isolated, since the command's environment may be meant for another Python.
_SUBREAPER = [
    *(sys.executable, "-I", "-c"),
    f"import sys; sys.path[:0] = {[os.path.abspath(folder) for folder in sys.path]!r}; "
    f"from {__package__}.subreaper import supervise; sys.exit(supervise(sys.argv[1:]))",
]

_cancelled = threading.Event()
_tag = ""


class Finished(NamedTuple):
    """A command's exit status and output. Only `query` keeps standard error apart, in `errors`."""

    status: int
    output: str
    errors: str = ""
    timed_out: bool = False


class CommandFailed(WheelkilnError):
    """A command exited with an error. The message holds the end of its output."""

    def __init__(self, what: str, finished: Finished) -> None:
        self.output = finished.output
        shown = excerpt(redact(finished.output))
        super().__init__(f"{what} failed (exit {finished.status}):\n{shown}")


def reports_full_disk(output: str) -> bool:
    """Return whether another program's output says that it ran out of disk space."""
    return os.strerror(errno.ENOSPC) in output


def failure_of(what: str, finished: Finished) -> WheelkilnError:
    """Return the error to raise for a command that failed."""
    return DiskFull() if reports_full_disk(finished.output) else CommandFailed(what, finished)


def query(
    argv: Argv, *, cwd: Path | None = None, timeout: float | None = None, text: str = ""
) -> Finished:
    """Run a short command with `text` as its input, and return its output.

    As in a shell, a missing program gives status 127, and one that exceeds `timeout` gives 124.
    With no `timeout`, five minutes of waiting raise an error: silence must not be taken for "no".

    Cancelling the run interrupts the command. A command that starts later is taken for clean-up,
    and gets a few seconds.
    """
    is_clean_up = _cancelled.is_set()
    env = None if is_clean_up else {**os.environ, TAG_VARIABLE: _tag}
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
    except OSError as error:
        return Finished(127, "", f"{argv[0]}: {error.strerror}")
    seconds = _ENDING_SECONDS if _cancelled.is_set() else timeout or _ANSWER_SECONDS
    with process:
        try:
            output, errors = process.communicate(os.fsencode(text), seconds)
        except subprocess.TimeoutExpired:
            if timeout:
                return Finished(124, "", f"{argv[0]} gave no answer in {seconds:g} seconds")
            check_cancelled()
            raise _no_answer(f"`{shlex.join(map(str, argv))[:200]}`") from None
        finally:
            _end(process)
    if not is_clean_up:
        check_cancelled()
    return Finished(process.returncode, os.fsdecode(output), os.fsdecode(errors).strip())


def _no_answer(what: str) -> WheelkilnError:
    return WheelkilnError(
        f"{what} gave no answer in {_ANSWER_SECONDS:g} seconds. Check the daemon, server or disk "
        "that it uses, and run again."
    )


def run(
    argv: Argv,
    log: Log,
    what: str,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
    shown: Argv | None = None,
    timeout: float | None = None,
) -> Finished:
    """Run a command with its output in the log. The result holds the end of that output.

    With a `timeout`, nothing that the command started outlives it.
    """
    check_cancelled()
    log.write("$ " + shlex.join(map(str, shown or argv)))
    try:
        process = _start([*_SUBREAPER, *argv] if timeout else argv, env, cwd, subprocess.DEVNULL)
    except OSError as error:
        finished = Finished(127, f"{argv[0]}: {error.strerror}")
    else:
        output = LoggedOutput(log)
        try:
            timed_out = _follow(process, output, time.monotonic() + (timeout or math.inf))
            finished = Finished(process.wait(), output.end, timed_out=timed_out)
        finally:
            if timeout:
                # SIGKILL would leave the subreaper no time to end the orphans.
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_ENDING_SECONDS)
            output.close()
            _end(process)
    check_cancelled()
    if check and finished.status:
        raise failure_of(what, finished)
    return finished


@contextmanager
def background(argv: Argv, what: str) -> Iterator[None]:
    """Keep a command running during the `with` block.

    The command must print `ready` once it has started, and exit when its input closes.
    """
    check_cancelled()
    process = _start(argv, None, None, subprocess.PIPE)
    try:
        _wait_until_ready(process, what)
        yield
    finally:
        assert process.stdin
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_ENDING_SECONDS)
        _end(process)


def _wait_until_ready(process: subprocess.Popen[bytes], what: str) -> None:
    assert process.stdout
    deadline = time.monotonic() + _ANSWER_SECONDS
    printed = b""
    while b"ready" not in map(bytes.strip, printed.splitlines()):
        check_cancelled()
        if time.monotonic() > deadline:
            raise _no_answer(what)
        if select.select([process.stdout], [], [], 0.2)[0]:
            block = os.read(process.stdout.fileno(), _BLOCK)
            if not block:
                check_cancelled()
                raise CommandFailed(what, Finished(process.wait(), os.fsdecode(printed)))
            printed += block


def interactive(argv: Argv, env: Mapping[str, str], cwd: Path | None) -> int:
    """Run a command that takes over the terminal and Ctrl-C, and return its exit status."""
    with _handling({signal.SIGINT: lambda *_: None}):
        return subprocess.call(argv, env=_child_env(env), cwd=cwd)


@contextmanager
def supervision() -> Iterator[None]:
    """End every process started in the `with` block when it ends, or if this process is killed.

    Within the block, SIGTERM and SIGHUP raise `KeyboardInterrupt`, as Ctrl-C does.
    """
    global _tag
    _tag = os.urandom(12).hex()
    _cancelled.clear()
    watchdog = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("watchdog.py")), TAG_VARIABLE, _tag],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    handlers: dict[signal.Signals, _Handler] = {signal.SIGTERM: signal.default_int_handler}
    # `nohup` ignores SIGHUP, so that the run outlives its terminal.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        handlers[signal.SIGHUP] = _on_hangup
    try:
        with _handling(handlers):
            yield
    finally:
        watchdog.communicate()
        _cancelled.clear()


def uninterrupted() -> AbstractContextManager[None]:
    """Ignore Ctrl-C, SIGTERM and SIGHUP during the `with` block, which cleans up.

    Users press Ctrl-C twice, and CI sends SIGTERM soon after SIGINT.
    """
    return _handling(dict.fromkeys(_STOP_SIGNALS, signal.SIG_IGN))


def _on_hangup(*_: object) -> None:
    # A closing terminal sends SIGHUP twice: once from the shell, and once from the kernel.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def _handling(handlers: Mapping[signal.Signals, _Handler]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def cancel() -> None:
    """End the run's processes, and make `check_cancelled` raise in every thread."""
    from .watchdog import end_tagged

    _cancelled.set()
    end_tagged(TAG_VARIABLE, _tag)


def check_cancelled(wait: float = 0) -> None:
    """Raise `Cancelled` if the run is cancelled now, or within `wait` seconds."""
    if _cancelled.wait(wait):
        raise Cancelled


def _child_env(env: Mapping[str, str]) -> dict[str, str]:
    return {**with_python_libraries(env), TAG_VARIABLE: _tag}


def _start(
    argv: Argv, env: Mapping[str, str] | None, cwd: Path | None, stdin: int
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        env=_child_env(os.environ if env is None else env),
        cwd=cwd,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )


def _follow(process: subprocess.Popen[bytes], output: LoggedOutput, deadline: float) -> bool:
    """Copy a process's output until it exits, and return whether it timed out.

    This doesn't wait for the pipe to close, since a daemon may keep it open.
    """
    assert process.stdout
    pipes = [process.stdout.fileno()]
    timed_out = False
    drains_left = 64
    while drains_left:
        check_cancelled()
        ended = process.poll() is not None
        if ended:
            drains_left -= 1
        if not ended and time.monotonic() > deadline:
            process.send_signal(signal.SIGKILL if timed_out else signal.SIGTERM)
            timed_out, deadline = True, time.monotonic() + _ENDING_SECONDS
        if not pipes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                break
        elif select.select(pipes, [], [], 0 if ended else 0.2)[0]:
            block = os.read(pipes[0], _BLOCK)
            output.add(block)
            if not block:
                pipes.clear()
        elif ended:
            break
    return timed_out


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kill the process's group if the process still runs, and close its output."""
    if process.poll() is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert process.stdout
    process.stdout.close()
