"""A command that never answers ends at a deadline, or when the run is cancelled."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import processes_with, wait_until

from wheelkiln.errors import Cancelled, WheelkilnError
from wheelkiln.system import process

MARKER = f"601.{os.getpid()}"
# Like `docker buildx`, it leaves the work to a child.
SILENT = ["sh", "-c", f"sleep {MARKER}; :"]


def test_silence_is_an_error_unless_the_caller_set_the_limit(monkeypatch):
    monkeypatch.setattr(process, "_ANSWER_SECONDS", 0.1)
    assert process.query(SILENT, timeout=0.1).status == 124
    with pytest.raises(WheelkilnError, match=r"sleep .* gave no answer"):
        process.query(SILENT)
    monkeypatch.setattr(process, "_ENDING_SECONDS", 0.1)
    with (
        pytest.raises(WheelkilnError, match="starting gave no answer"),
        process.background(SILENT, "starting"),
    ):
        pass
    wait_until(lambda: not processes_with(MARKER), 10)


def test_cancelling_interrupts_a_query_and_lets_a_later_one_clean_up():
    with process.supervision(), ThreadPoolExecutor() as pool:
        asking = pool.submit(process.query, SILENT)
        wait_until(lambda: processes_with(MARKER))
        process.cancel()
        assert isinstance(asking.exception(30), Cancelled)
        assert process.query(["cat"], text="removed").output == "removed"


def test_a_run_under_nohup_ignores_a_hangup():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with process.supervision():
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, previous)
