"""This repository's own settings."""

import subprocess
import sys

import pytest
from support import REPOSITORY


@pytest.mark.offline
@pytest.mark.parametrize(
    ("folder", "tests"), [("examples/fused_ops", "tests"), (".", "examples/fused_ops/tests")]
)
def test_fused_ops_tests_start_without_our_pytest_plugins(folder, tests):
    """Its script, its wheel's `test-command` and `nox -s tests` install only pytest."""
    argv = [sys.executable, "-m", "pytest", "-p", "no:xdist", "-p", "no:timeout"]
    # The tests themselves need torch, so none is collected.
    argv += ["-p", "no:cacheprovider", "--ignore-glob=*.py", tests]
    done = subprocess.run(argv, cwd=REPOSITORY / folder, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED, done.stdout + done.stderr
    assert f"rootdir: {REPOSITORY / 'examples/fused_ops'}\n" in done.stdout
