"""Runs a command so that it gets the files and signals that it would get without us."""

import os
import resource
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGALRM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGWINCH),
}
# Python ignores these from its start, and a child would inherit that.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run_child(program: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Run a program to its end, and return its exit status, or minus the signal that ended it.

    Signals stay blocked afterwards, so that a late one can't hide that status.
    """
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    # Where SIGCHLD is ignored, the kernel discards a child's status.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.posix_spawn(program, list(argv), env, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
    with _started_witness(child) as witness:
        while True:
            number = signal.sigwait(awaited)
            if number == signal.SIGCHLD:
                ended, status = os.waitpid(child, os.WNOHANG)
                if ended:
                    return os.waitstatus_to_exitcode(status)
            elif not (witness.got(number) and os.getpgid(child) == os.getpgrp()):
                with suppress(PermissionError):
                    os.kill(child, number)


def end_like(status: int) -> int:
    """Return an exit status. For minus a signal, die by that signal as the child did."""
    if status >= 0:
        return status
    # Our own core dump would replace the child's.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    signal.raise_signal(-status)
    # A container's first process can't be ended by its own signal.
    return 128 - status


class _Witness:
    """A process in our group, which tells a signal to the group from one to us alone.

    The child has already had the first kind, such as Ctrl-C, and must not get it twice.
    """

    def __init__(self, questions: int, answers: int) -> None:
        self._questions = questions
        self._answers = answers

    def got(self, number: int) -> bool:
        """Return whether the witness has had this signal since it was last asked about it."""
        with suppress(BrokenPipeError):
            os.write(self._questions, bytes([number]))
            return os.read(self._answers, 1) == b"y"
        return False


@contextmanager
def _started_witness(child: int) -> Iterator[_Witness]:
    """Yield a witness. It also kills the child if we are killed, since SIGKILL can't be caught."""
    read_question, ask = os.pipe()
    read_answer, answer = os.pipe()
    process = os.fork()
    if process == 0:
        try:
            os.close(ask)
            while question := os.read(read_question, 1):
                os.write(answer, b"y" if signal.sigtimedwait(question, 0) else b"n")
            os.kill(child, signal.SIGKILL)
        finally:
            os._exit(0)

    os.close(read_question)
    os.close(answer)
    try:
        yield _Witness(ask, read_answer)
    finally:
        os.kill(process, signal.SIGKILL)
        os.waitpid(process, 0)
        os.close(ask)
        os.close(read_answer)
