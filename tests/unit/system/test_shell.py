"""Every command and shell script stops at its first failure, and says how many tests it ran."""

import shutil
import sys

import pytest
from support import write_files

from wheelkiln.commands.shell import shell_command
from wheelkiln.commands.suite_counts import SuiteCounter, ran_nothing
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.jobs.example.interpreter import read_interpreter
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

PASSES = {
    "false\ntrue": False,
    "false | cat": False,
    "set +e\nfalse\ntrue": True,
    "set +o pipefail\nfalse | cat": True,
}


@pytest.fixture
def host(tmp_path):
    return Host(Cache(), read_indexes(), Log(), tmp_path, this_platform())


@pytest.mark.parametrize(("code", "passes"), [*PASSES.items(), ("x=$(false; echo)", False)])
def test_a_command(host, code, passes):
    assert (host.run(shell_command(host, code, host.work), "", check=False).status == 0) == passes


@pytest.mark.parametrize(
    "first_line",
    [
        "",
        "#!/bin/bash",
        "#!/bin/sh",
        "#!/bin/bash --norc -u",
        "#!/bin/bash -",
        "#!/usr/bin/env bash",
        "#!/usr/bin/env -S A=${HOME} bash -u",
    ],
)
def test_a_script_with_any_first_line(host, first_line):
    for code, passes in PASSES.items():
        write_files(host.work, {"test_ci.sh": (text := f"{first_line}\n{code}\n")})
        argv = read_interpreter(text, "").command(host, "test_ci.sh", text)
        assert (host.run(argv, "", check=False).status == 0) == passes, code


def test_without_bash_a_failure_in_a_pipe_is_never_overlooked(host):
    (host.work / "sh").symlink_to(shutil.which("sh"))
    host.env["PATH"] = str(host.work)
    assert host.run(shell_command(host, "false || false; :", host.work), "", check=False).status
    try:
        argv = shell_command(host, "false | :", host.work)
    except WheelkilnError as error:
        assert "Install bash" in str(error)
    else:
        assert host.run(argv, "", check=False).status


@pytest.mark.parametrize(
    "command", ["bash tools/gen", "cd tools && A=1 /bin/sh -x gen", ". ./outer.sh", "true\r\n"]
)
def test_crlf_is_refused_however_the_script_is_reached(host, command):
    write_files(host.work, {"tools/gen": b"set -e\r\n", "outer.sh": "cd tools\nsource gen\n"})
    with pytest.raises(WheelkilnError, match="Windows line endings"):
        shell_command(host, command, host.work)


SUITE = """
    import unittest
    class Kernels(unittest.TestCase):
        @unittest.skip("no GPU")
        def test_gpu(self): ...
        def test_cpu(self): ...
"""


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ("pytest -qq > log", {"passed": 1, "skipped": 1}),
        ("pytest -k gpu", {"skipped": 1, "deselected": 1}),
        ("pytest -n2 -k gpu", {"skipped": 1}),
        ("pytest --collect-only", {}),
        ("pytest -p no:wheelkiln_counts -k gpu", {"skipped": 1, "deselected": 1}),
        ("unittest -k gpu", {"skipped": 1}),
        ("this", None),
    ],
)
def test_counts_are_those_of_the_test_runner(host, arguments, counts):
    write_files(host.work, {"test_a.py": SUITE})
    counter = SuiteCounter(host.work / "counter")
    argv = shell_command(host, f"{sys.executable} -m {arguments}", host.work)
    found = counter.read(host.run(argv, "", env=counter.variables({}, None)).output)
    assert found == counts and ran_nothing(found) == (counts is not None and "passed" not in counts)
