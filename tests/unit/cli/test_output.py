"""Users' text stays text in whatever a command prints."""

import json
import random
import re

import pytest
from support import commit_all

from wheelkiln.system.console import print_json, safe_text

FORGED = "f\n::error::x ##[error]y"
TABLE = "[tool.wheelkiln.examples]\n"


def commands_in(output):
    """Return the lines that GitHub's runner would obey."""
    lines = re.split(r"[\r\n]", output)
    return [line for line in lines if line.lstrip().startswith("::") or "##[" in line]


def test_no_text_is_printed_as_a_command(capsys):
    generator = random.Random(1)
    pieces = ["::", ":", "#", "##[", "[", "\n", "\r", " ", "\t", "\x85", "\u3000", "\udcff", "a"]
    for _ in range(2000):
        text = "".join(generator.choices(pieces, k=6))
        print_json([text])
        printed = capsys.readouterr().out
        assert not commands_in(safe_text(text) + "\n" + printed) and json.loads(printed) == [text]
    assert safe_text("std::vector\n  a[0] ## b") == "std::vector\n  a[0] ## b"


def test_a_changed_files_name_stays_text_in_the_plan(project, monkeypatch, tmp_path):
    table = f"{TABLE}overrides.{json.dumps(FORGED)}.gpus = 1"
    project.configure(table, top='accept = ["unused-key"]').examples({"a": "ls"})
    base = commit_all(project.root)
    commit_all(project.write({f"examples/a/{FORGED}": ""}).root)
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "output"))
    done = project.invoke("plan", "--github", "--base", base)
    assert r"examples/a/f\n::error::x" in done.stdout and "::error::x" in done.stderr
    assert not commands_in(done.stdout + done.stderr)


def test_an_error_stays_text_in_every_front_end(project):
    project.configure(f"{json.dumps(FORGED)} = 1")
    for output in (project.invoke("plan").stderr, project.invoke("doctor").stdout, project.fail()):
        assert "::error::x" in output and not commands_in(output)


@pytest.mark.parametrize(
    "command",
    [
        "plan --all",
        pytest.param("cache", marks=pytest.mark.exhaustive),
        pytest.param("doctor", marks=pytest.mark.exhaustive),
        pytest.param("nox", marks=pytest.mark.exhaustive),
    ],
)
def test_ascii_output_escapes_other_characters(project, monkeypatch, tmp_path, command):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / "ü"))
    monkeypatch.setenv("WHEELKILN_ENGINE", "no-such-engine")
    project.configure().examples({"ü": "ls"})
    if command == "nox":
        assert r"\xfc: passed" in project.nox("examples", "--all")
    else:
        done = project.invoke(*command.split())
        assert done.returncode == 0 and r"\xfc" in done.stdout


@pytest.mark.exhaustive
def test_the_doctor_hides_the_indexs_token(project, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1/simple?t=sesame-123")
    monkeypatch.setenv("WHEELKILN_ENGINE", "no-such-engine")
    assert "http://127.0.0.1/simple?t=***\n" in project.configure().invoke("doctor").stdout
