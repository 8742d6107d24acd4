"""A release takes only bytes that passed their tests, built under the committed settings."""

import os
import signal

import pytest
from pure_release import BACKEND, BUILD_SYSTEM
from support import commit_all, git, wait_until

from wheelkiln.repo.git import commit_of

PACKAGE = {
    "pkg/pyproject.toml": BUILD_SYSTEM,
    "pkg/backend.py": BACKEND,
    "pkg/tiny/__init__.py": "",
    "pkg/VERSION": "1.0",
    "VERSION": "1.0",
    ".gitignore": "wheelhouse\n__pycache__\n",
}
SETUP_PY = "from setuptools import setup\nsetup(name='tiny', version='1.0')"
# Outside the package, so that its wheel keeps its bytes whatever the tests do.
TESTS = '[tool.wheelkiln.tests]\ncommand = "sh test.sh"\n'


@pytest.fixture
def commit(fresh, index):
    """Call it to commit a wheel's table, a tests table after it, and more files."""

    def write_and_commit(table="", files=None):
        publish = f'version-file = "VERSION"\nrepository-url = "{index.url}"\nsdist = false'
        fresh.write(PACKAGE | (files or {}))
        fresh.configure(f'source = "pkg"\n{table}\n[tool.wheelkiln.publish]\n{publish}\n')
        commit_all(fresh.root)

    return write_and_commit


def refusal(release, index):
    output = release.publish("--force", status=1)
    assert index.uploads == []
    return output


def test_a_failure_outlasts_an_amend_and_the_wheelhouse_until_the_tests_pass(fresh, index, commit):
    commit(TESTS, {"test.sh": "false"})
    fresh.nox("tests", succeeds=False)
    [failed] = fresh.manifest

    fresh.write({"pkg/notes.txt": "not in the wheel", "test.sh": "true"})
    git(fresh.root, "add", "-A")
    git(fresh.root, "commit", "-q", "--amend", "-m", "amended")
    fresh.forget_wheels()
    fresh.build()
    [rebuilt] = fresh.manifest
    assert (rebuilt["sha256"], rebuilt["tested"]) == (failed["sha256"], failed["tested"])
    assert rebuilt["source"]["commit"] == commit_of(fresh.root, "HEAD")
    assert "on the host: failed" in refusal(fresh, index)
    assert "its tests failed" in fresh.invoke("index").stderr

    fresh.nox("tests")
    fresh.publish("--force")
    assert index.files() == {failed["file"]: failed["sha256"]}


def test_tests_that_fail_in_their_set_up(fresh, index, commit):
    commit(TESTS + 'requires = ["./absent"]')
    fresh.nox("tests", succeeds=False)
    assert "on the host: failed" in refusal(fresh, index)


def test_tests_that_lack_a_required_gpu(fresh, index, commit):
    commit(TESTS + "gpus = 1", {"test.sh": "true"})
    fresh.nox("tests", "--require-gpus", succeeds=False)
    assert "before they could start: failed" in refusal(fresh, index)


@pytest.mark.exhaustive
def test_only_a_pass_clears_the_want_of_a_gpu(fresh, index, commit, gpus):
    commit(TESTS + "gpus = 1", {"test.sh": "true"})
    fresh.build()
    fresh.nox("tests", "--require-gpus", "--fail-fast", succeeds=False)
    fresh.nox("tests", "--no-require-gpus")
    assert "before they could start" in refusal(fresh, index)
    gpus(1)
    fresh.nox("tests")
    assert "sent 1 file" in fresh.publish("--force")


@pytest.mark.exhaustive
def test_tests_that_time_out_or_are_killed(fresh, index, commit, tmp_path):
    started = tmp_path / "started"
    script = {"test.sh": f"touch '{started}'; sleep 20"}
    commit(TESTS + 'timeout = "1s"', script)
    fresh.nox("tests", succeeds=False)
    assert "on the host: timeout" in refusal(fresh, index)

    started.unlink()
    commit(TESTS, script)
    run = fresh.start(session="tests")
    wait_until(started.exists)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert "on the host: unfinished" in refusal(fresh, index)


def test_a_wheel_built_under_an_edit_of_the_table_that_was_undone(fresh, index, commit):
    commit()
    table = fresh.root / "pyproject.toml"
    table.write_text(table.read_text().replace('"pkg"', '"pkg"\nenv.MAX_TOKENS = "512"'))
    fresh.build()
    git(fresh.root, "checkout", "pyproject.toml")
    assert "other settings than the committed ones: env" in refusal(fresh, index)
    fresh.build()
    assert "every check passed" in fresh.publish("--force", "--dry-run")


@pytest.mark.exhaustive
def test_flags_and_a_runtime_that_replace_the_table(fresh, index, commit):
    commit(files={"other/setup.py": SETUP_PY, "other/tiny.py": "other = 1"})
    fresh.build("tiny", "--source", "other", "--image", "mine")
    assert "the committed ones: image, source" in refusal(fresh, index)

    # The host ignores the image, so the wheel is up to date, and now stands for the table.
    fresh.build("--image", "mine")
    assert "up to date" in fresh.build()
    assert "every check passed" in fresh.publish("--force", "--dry-run")

    table = fresh.root / "pyproject.toml"
    table.write_text(table.read_text().replace('"host"', '"container"'))
    commit_all(fresh.root)
    fresh.build("--runtime", "host")
    assert "built on a host and not in its image" in refusal(fresh, index)


@pytest.mark.exhaustive
def test_an_edit_outside_a_package_that_is_built_with_its_whole_repository(fresh, index, commit):
    commit(files={"pkg/setup.cfg": "# setuptools_scm"})
    fresh.write({"VERSION": "edited"}).build()
    git(fresh.root, "checkout", "VERSION")
    assert "built from a dirty tree" in refusal(fresh, index)
