"""Running examples: their environments, their ends and their reports."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest
from support import containers, make_wheel, processes_with, wait_until

TABLE = "[tool.wheelkiln.examples]\n"
MARKER = f"600.{os.getpid()}"
# One ignores SIGTERM, and one leaves its session, its parent and its environment.
SLEEPERS = f"(trap '' TERM; sleep {MARKER}) &\n(env -i setsid sleep {MARKER} &)\n"
NEEDS_DOCKER = [pytest.mark.downloads, pytest.mark.second_tier]


@pytest.fixture(params=["host", pytest.param("container", marks=NEEDS_DOCKER)])
def anywhere(request, project):
    """Configures the project for each runtime in turn."""
    image = request.param == "container" and request.getfixturevalue("python_image")
    named = f'image = "{image}"\n' if image else ""
    others = containers() if image else []
    yield lambda table="": project.configure(TABLE + named + table, runtime=request.param)
    assert not image or containers() == others


def test_a_failure_stops_no_other_and_every_report_tells_of_it(project, monkeypatch, tmp_path):
    odd = "a|b <i>,%: 'é'"
    scripts = {odd: r"printf '::error::forged\n\033[1m\0 <&> s3cr3t-value\n'; exit 3"}
    scripts |= {"hollow": "echo skip", "good": 'test "$(basename "$PWD")" = good', "big": "false"}
    project.configure(TABLE + "overrides.big.gpus = 2").examples(scripts)
    settings = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    for name, value in (settings | {"MY_TOKEN": "s3cr3t-value"}).items():
        monkeypatch.setenv(name, value)

    output = project.nox("examples", "--all", succeeds=False)

    assert project.statuses == {
        odd: "failed",
        "hollow": "skipped",
        "good": "passed",
        "big": "skipped",
    }
    assert "it needs 2 GPUs, and this run has none" in project.results["big"]["detail"]
    assert "tests nothing" in project.results["hollow"]["detail"]
    suite = ElementTree.parse(project.root / ".wheelkiln/junit.xml").getroot()
    assert [suite.get(count) for count in ("tests", "failures", "skipped")] == ["4", "1", "2"]
    assert suite.find(".//failure/..").get("name") == odd
    summary = (tmp_path / "summary").read_text()
    assert "<i>" not in summary and {row.count("|") for row in summary.splitlines()} == {0, 6}
    obeyed, resume = [], None
    for line in map(str.strip, output.splitlines()):
        if line.startswith("::stop-commands::") and not resume:
            resume = f"::{line.rpartition('::')[2]}::"
        elif resume:
            resume = None if line == resume else resume
        elif line.startswith(("::error", "::warning")):
            obeyed.append(line.split("::")[1])
    assert obeyed == [
        "error title=a|b <i>%2C%25%3A 'é'",
        "warning title=big",
        "warning title=hollow",
    ]
    written = [file.read_text() for file in (project.root / ".wheelkiln").rglob("*.*")]
    assert not any("s3cr3t" in text for text in [output, summary, *written])

    again = subprocess.run(
        f"{sys.executable} -m {project.results[odd]['repeat']}", shell=True, cwd=project.root
    )
    assert again.returncode and project.statuses == {odd: "failed"}


def test_names_pick_examples_and_an_unknown_one_is_an_error(project):
    project.configure().examples({"language/gpt": "test 1", "vision": "false"})
    project.nox("examples", "examples/language/gpt/")
    assert project.statuses == {"language/gpt": "passed"}
    assert "Did you mean 'vision'?" in project.nox("examples", "visoin", succeeds=False)


def test_one_examples_pip_install_is_seen_by_no_other(project, anywhere):
    files = {"extra.py": "def main(): pass"}
    files["extra-1.dist-info/entry_points.txt"] = "[console_scripts]\nextra-tool = extra:main"
    wheel = make_wheel(project.root / "examples", "extra", "1", files)
    install = f"pip install --no-index ../{wheel.name} && extra-tool; s=$?; touch ../done; exit $s"
    look = "until [ -e ../done ]; do sleep 0.1; done; python -V && ! python -c 'import extra'"
    anywhere().examples({"installs": install, "looks": look}).nox("examples", "--all")
    project.nox("examples", "looks")
    assert find_spec("extra") is None


def test_the_active_environments_commands_see_the_examples_own_installs(project):
    wheel = make_wheel(project.root / "examples/a", "extra", "1", {"extra.py": ""})
    script = f"set -e; pip install --no-index {wheel.name}; pytest; python $(which pytest)"
    project.write({"examples/a/test_a.py": "def test_a(): import extra"})
    project.configure().examples({"a": script}).nox("examples", "a")
    assert project.log("a").count("1 passed") == 2


@pytest.mark.second_tier
def test_a_container_has_volumes_variables_shared_memory_and_its_own_torch(
    project, python_image, monkeypatch
):
    monkeypatch.setenv("PASSED", "a 'b'")
    monkeypatch.setenv("PRIVATE", "1")
    script = """set -ex
        test -e /.dockerenv; test "$(cat /data/a)" = a; if touch /data/b; then exit 1; fi
        test "$PASSED|$OWN|$PRIVATE" = "a 'b'|override|"
        test "$(df -BG --output=size /dev/shm | tr -dc 0-9)" -ge 1
        python -c 'import torch; assert torch.__version__ == "2.5.0+own"'
    """
    table = 'volumes = ["my data:/data:ro"]\npass-env = ["PASSED"]\nenv.OWN = "table"\n'
    table += f'image = "{python_image}"\noverrides.a.env.OWN = "override"'
    project.configure(TABLE + table, runtime="container").examples({"a": script})
    assert "there is no" in project.nox("examples", "a", succeeds=False)
    project.write({"my data/a": "a"}).nox("examples", "a")


def test_a_timeout_ends_all_of_that_example_and_nothing_else(project, anywhere):
    other = f"sleep 9{MARKER} & until [ -e ../looked ]; do sleep 0.1; done; kill $!"
    anywhere('overrides.slow.timeout = "3s"').examples({"slow": SLEEPERS + "wait", "other": other})
    run = project.start("--all", session="examples")
    wait_until(lambda: len(processes_with(MARKER)) == 2 and processes_with(f"9{MARKER}"))
    wait_until(lambda: not processes_with(MARKER), 30)
    assert processes_with(f"9{MARKER}") and run.poll() is None
    project.write({"examples/looked": ""})
    assert "stopped at its timeout of 3.0s" in run.communicate()[0] and run.returncode
    assert project.statuses == {"slow": "timeout", "other": "passed"}


def test_what_a_passing_script_leaves_running_is_ended(project):
    project.configure().examples({"a": SLEEPERS + "sleep 0.5; test 1"}).nox("examples", "a")
    assert not processes_with(MARKER)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(project, anywhere, how):
    run = anywhere().examples({"a": SLEEPERS + "wait"}).start("a", session="examples")
    wait_until(lambda: len(processes_with(MARKER)) == 2)
    os.kill(run.pid, how)
    assert "Traceback" not in run.communicate()[0] and run.returncode
    assert not processes_with(MARKER) and "interrupted" in project.jobs[0]["detail"]


def test_fail_fast_stops_the_others(project):
    scripts = {"fails": "until [ -e ../up ]; do sleep 0.1; done; false"}
    project.configure().examples(scripts | {"slow": f"touch ../up; sleep {MARKER}"})
    project.nox("examples", "--all", "--fail-fast", succeeds=False)
    assert project.statuses == {"fails": "failed", "slow": "blocked"}
    assert not processes_with(MARKER)


def test_a_retry_that_passes_is_reported_as_flaky(project):
    scripts = {
        "flaky": "test -e tried || { touch tried; exit 1; }",
        "broken": "false",
        "good": "ls",
    }
    project.configure(TABLE + "retries = 2").examples(scripts)
    output = project.nox("examples", "--all", succeeds=False)
    tried = {job["name"]: (job["attempts"], job.get("flaky")) for job in project.jobs}
    assert tried == {"flaky": (2, True), "broken": (3, None), "good": (1, None)}
    assert (
        "1 flaky" in output
        and "flakyFailure" in (project.root / ".wheelkiln/junit.xml").read_text()
    )


def test_endless_output_keeps_its_start_and_its_end(project):
    flood = "set +o pipefail; echo first; {} | head -c 30000000; echo; echo last; exit 1"
    scripts = {
        "lines": flood.format("yes 0123456789"),
        "one": flood.format("tr '\\0' x </dev/zero"),
    }
    project.configure().examples(scripts).nox("examples", "--all", succeeds=False)
    for name in scripts:
        log = project.log(name)
        assert len(log) < 20e6 and "\nfirst\n" in log and "MB of output left out" in log
        assert project.results[name]["detail"].endswith("\nlast")
