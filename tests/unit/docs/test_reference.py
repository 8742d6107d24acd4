"""The reference has a row for every key, option and variable, and no row for anything else."""

import inspect
import json
import re
import subprocess
import sys

import pytest
from support import REPOSITORY

from wheelkiln import tasks
from wheelkiln.cli.commands import SESSIONS, TASKS
from wheelkiln.cli.json_schema import schema_text
from wheelkiln.cli.options import session_parser
from wheelkiln.matrix.cells import version_axes

DEFINITIONS = json.loads(schema_text())["$defs"]
# For each table of the schema, the headings of the Markdown tables that list its keys.
HEADINGS = {
    "Config": ["`tool.wheelkiln`"],
    "Wheel": ["`wheels.NAME`"],
    "Ext": ["`ext`"],
    "Script": ["a script"],
    "Gpus": ["`gpus`"],
    "Tests": ["`tests`", "a script"],
    "Examples": ["`examples`", "a script"],
    "Publish": ["`publish`"],
    "Destination": ["`publish.targets.NAME`"],
    "ImageTable": ["`images.NAME`"],
    "ImageTest": ["`images.NAME.test`", "a script"],
    "NightlyTable": ["`nightly`"],
    "Ci": ["`ci`"],
    "Runners": ["`ci.runners`"],
    "Registry": ["`ci.registries.HOST`"],
    "SlurmTable": ["`slurm`"],
    "CacheTable": ["`cache`"],
    "Compat": ["`compat`"],
    "TorchRelease": ["a framework's version"],
    "CudaRelease": ["a CUDA version"],
}
# Only wheelkiln's own processes set and read these.
INTERNAL_VARIABLES = {
    f"WHEELKILN_{name}"
    for name in ("CAPABILITY", "ENTRY", "IMPORTS", "IN_LAUNCHER", "JOB_TOKEN", "RUN", "SECRETS")
} | {
    "WHEELKILN_GPU_RECORD",
    "WHEELKILN_LAUNCHERS",
    "WHEELKILN_TEST_COUNTS",
    "WHEELKILN_UV_SETTINGS",
}


def rows(heading):
    """Return the rows of the one table that has this first heading, by their first cell's name."""
    manual = "\n".join(page.read_text() for page in (REPOSITORY / "docs").glob("*.md"))
    [table] = re.findall(rf"^\| {re.escape(heading)} \|.*\n.*\n((?:\|.*\n)+)", manual, re.M)
    found = {}
    for line in table.splitlines():
        first, *others = (cell.strip() for cell in line.strip("|").split("|"))
        [name] = re.findall(r"`([^` ]+)[^`]*`", first)
        assert name not in found and any(others), line
        found[name] = others
    return found


def options_in(help_text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", help_text)) - {"--help"}


# Every other framework's entry has some of the keys of torch's.
@pytest.mark.parametrize("table", sorted(set(DEFINITIONS) - {"FrameworkRelease"}))
def test_every_key_has_its_own_row(table):
    documented = [key for heading in HEADINGS[table] for key in rows(f"Key of {heading}")]
    assert sorted(documented) == sorted(DEFINITIONS[table]["properties"])


def test_every_axis_has_its_own_row():
    assert set(rows("Key of `matrix`")) == {*version_axes(), "platform", "exclude", "include"}


@pytest.mark.parametrize("session", SESSIONS)
def test_every_option_of_a_session_has_a_row_that_names_the_session(session):
    def applies(sessions):
        if sessions.startswith("all"):
            return f"`{session}`" not in sessions
        return f"`{session}`" in sessions

    documented = {name for name, row in rows("Option of a session").items() if applies(row[0])}
    assert documented - {"NAME…"} == options_in(session_parser(session).format_usage())


@pytest.mark.parametrize("task", TASKS)
def test_every_option_of_a_task_has_its_own_row(task):
    _, *parameters = inspect.signature(getattr(tasks, task).body).parameters
    heading = "Option of `wheelkiln init`" if task == "init" else f"Option of `invoke {task}`"
    documented = set(rows(heading)) if parameters else set()
    assert documented == {"--" + name.replace("_", "-") for name in parameters}


def test_the_shell_has_a_flag_for_every_axis():
    assert set(version_axes()) <= inspect.signature(tasks.shell.body).parameters.keys()


@pytest.mark.parametrize("command", ["init", "build", "check", "run"])
def test_every_option_of_the_wheelkiln_command_has_its_own_row(command):
    argv = [sys.executable, "-m", "wheelkiln", command, "--help"]
    options = options_in(subprocess.check_output(argv, text=True))
    assert set(rows(f"Option of `wheelkiln {command}`")) - {"SPEC", "WHEEL…"} == options


def test_every_variable_has_its_own_row():
    files = [path for path in (REPOSITORY / "src").rglob("*") if path.suffix in (".py", ".yml")]
    source = "\n".join(path.read_text() for path in files)
    prefixed = re.compile(r"\b(?:WHEELKILN|AWS|TWINE)_[A-Z0-9_]+")
    documented = {*rows("Variable that you set"), *rows("Variable that your commands get")}
    used = set(prefixed.findall(source)) - INTERNAL_VARIABLES
    assert set(filter(prefixed.fullmatch, documented)) == used
