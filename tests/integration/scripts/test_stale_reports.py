"""However a run ends, the reports describe that run or are gone."""

import contextlib
import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
import termios

import pytest
from support import STARTED_RUNS, commit_all, github_event, processes_with, wait_until

pytestmark = pytest.mark.offline

MARKER = f"602.{os.getpid()}"
REPORTS = ["report.json", "junit.xml", "summary.md", "trace.json"]
BADGE = "badges/nightly.json"
# A disk that fills up: from the first job's end on, no file can grow past 100 bytes.
FILLS_THE_DISK = """
import resource
from wheelkiln.report.terminal import Terminal
Terminal.finished = lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""


@pytest.fixture
def after_a_pass(project):
    project.configure("default = false").examples({"a": f"sleep {MARKER}; ls"})
    commit_all(project.root)
    return project.write({f".wheelkiln/{name}": "passed" for name in [*REPORTS, BADGE]})


def left(project):
    return [name for name in [*REPORTS, BADGE] if (project.root / ".wheelkiln" / name).exists()]


def test_a_killed_nightly_leaves_no_report_or_badge(after_a_pass):
    run = after_a_pass.start(session="nightly")
    wait_until(lambda: processes_with(MARKER))
    run.kill()
    run.communicate()
    assert left(after_a_pass) == []
    wait_until(lambda: not processes_with(MARKER), 30)


def test_closing_the_terminal_cleans_up_and_reports_the_interruption(after_a_pass, cache):
    ours, theirs = pty.openpty()
    run = subprocess.Popen(
        [sys.executable, "-m", "nox", "-s", "nightly"],
        cwd=after_a_pass.root,
        env={**os.environ, "TERM": "xterm"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=take_the_terminal,
    )
    STARTED_RUNS.append(run)
    os.close(theirs)
    os.set_blocking(ours, False)

    def is_running():
        with contextlib.suppress(BlockingIOError):
            os.read(ours, 1 << 16)
        return processes_with(MARKER)

    wait_until(is_running)
    work = set(cache.glob("work/wheelkiln-run-*"))
    os.close(ours)
    assert run.wait(60) > 0 and not processes_with(MARKER)
    assert "interrupted" in after_a_pass.results["a"]["detail"]
    assert json.loads((after_a_pass.root / ".wheelkiln" / BADGE).read_text())["color"] == "red"
    assert not all(folder.exists() for folder in work)


def take_the_terminal():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def test_a_run_that_cannot_write_its_reports_fails_and_leaves_none(after_a_pass):
    noxfile = after_a_pass.root / "noxfile.py"
    noxfile.write_text(FILLS_THE_DISK + noxfile.read_text())
    # The script stands for another run, which passes meanwhile.
    after_a_pass.examples({"a": "echo passed > ../../.wheelkiln/junit.xml; ls"})
    assert "1 passed" in after_a_pass.nox("examples", "a", succeeds=False)
    assert left(after_a_pass) == [BADGE]


def test_a_mistake_in_the_options_leaves_only_the_last_nightlys_badges(after_a_pass):
    after_a_pass.nox("ci", "--no-such-option", succeeds=False)
    assert left(after_a_pass) == [BADGE]


def test_a_scheduled_run_that_cannot_plan_leaves_nothing(after_a_pass, monkeypatch, tmp_path):
    github_event(monkeypatch, tmp_path, "schedule", schedule="0 3 * * *")
    after_a_pass.configure("no-such-key = 1").nox("ci", succeeds=False)
    assert left(after_a_pass) == []
