"""A `test_ci.sh` runs as its first line asks, or is refused if a shell would misread it."""

import subprocess

import pytest

from wheelkiln.commands.script_files import check_script_files
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.jobs.example.interpreter import read_interpreter
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

pytestmark = pytest.mark.offline

FAILING = "set -e\nfalse\necho done\n"


@pytest.fixture
def run(tmp_path):
    """Call it with a script's bytes, for its exit status."""
    host = Host(Cache(), read_indexes(), Log(), tmp_path, "x86_64")
    script = tmp_path / "test_ci.sh"

    def check_and_run(content):
        script.write_bytes(content)
        text = content.decode("utf-8-sig", "replace")
        interpreter = read_interpreter(text, script.name)
        check_script_files(
            tmp_path, script, is_shell=interpreter.is_shell, is_python=interpreter.is_python
        )
        argv = interpreter.command(host, script.name, text)
        return subprocess.run(argv, cwd=tmp_path).returncode

    return check_and_run


@pytest.mark.parametrize(
    "line",
    [
        "#!/bin/bash -e",
        "#! /bin/bash\t-e ",
        "#!/bin/sh -eu",
        "#!/bin/bash -x -e",
        "#!/bin/bash -euo pipefail",
        "#!/bin/bash -e # don't go on",
        "#!/usr/bin/env bash -e",
        "#!/usr/bin/env -S bash -e -u",
        "#!/usr/bin/env -S A='b c' bash -e",
        "#!/usr/bin/env -S A=${HOME} bash -e",
        "#!/usr/bin/env --split-string=bash -e",
        "#!/opt/elsewhere/bin/bash -e",
        "\n  #!/bin/bash -e",
    ],
)
def test_the_first_lines_options_count(run, line):
    assert run(f"{line}\n(exit 3)\necho done\n".encode()) == 3
    assert run(f"{line}\ntrue\necho done\n".encode()) == 0


@pytest.mark.parametrize("line", ["", "#!", "# a comment", "#!/usr/bin/env bash"])
def test_bash_gets_the_scripts_own_name(run, line):
    script = f'{line}\n[[ "$0 ${{BASH_SOURCE[0]}}" = "test_ci.sh test_ci.sh" ]]'
    assert run(script.encode()) == 0


def test_python_reads_its_own_line_endings(run):
    assert run("#!/usr/bin/env python3\r\nraise SystemExit(3)\r\n".encode("utf-8-sig")) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FAILING.replace("\n", "\r\n").encode(), "line 1: it has Windows line endings"),
        (b"#!/bin/bash\rfalse\r", "line 1: it has Windows line endings"),
        (b"ls\nset -e\r\nfalse\nls", "line 2: it has Windows line endings"),
        (FAILING.encode("utf-8-sig"), "byte-order mark"),
        (FAILING.encode("utf-16"), "UTF-16"),
        (FAILING.encode("utf-16-be"), "UTF-16"),
        (b"#!/bin/bash '-e\n", "its #! line can't be read"),
    ],
)
def test_a_form_that_a_shell_misreads_is_refused(run, content, cause):
    with pytest.raises(WheelkilnError, match=cause):
        run(content)


@pytest.mark.parametrize(
    "command",
    [
        "source lib/common.sh",
        '. "$(dirname "$0")/lib/common.sh"',
        'source "$(dirname "${BASH_SOURCE[0]}")"/lib/common.sh',
        "bash -x ${HERE}/lib/common.sh",
        "ls && . ./lib/outer",
    ],
)
def test_so_is_a_helper_in_such_a_form(run, tmp_path, command):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/outer").write_text('. ./lib/outer\n. "$LIB/common.sh"\n')
    (tmp_path / "lib/common.sh").write_bytes(b"set -e\r\n")
    with pytest.raises(WheelkilnError, match=r"lib/common\.sh, line 1: it has Windows"):
        run(command.encode())
    assert run(f"# {command}\nls".encode()) == 0


def test_examples_run_that_way_in_their_own_environment(project):
    python = "import os, sys\nassert sys.prefix == os.environ['VIRTUAL_ENV']"
    scripts = {
        "strict": "#!/bin/bash -e\nfalse\necho done",
        "python": f"#!/usr/bin/env python\n{python}",
        "windows": FAILING.replace("\n", "\r\n").encode(),
    }
    project.configure().examples(scripts).nox("examples", "--all", succeeds=False)
    assert project.statuses == {"strict": "failed", "python": "passed", "windows": "failed"}
    assert "examples/windows/test_ci.sh, line 1" in project.results["windows"]["detail"]
