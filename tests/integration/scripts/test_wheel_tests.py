"""`nox -s tests`."""

import pytest
from support import OTHER_PYTHON, PYTHON

from wheelkiln.model.cell import this_platform

SUITE = """
    import os, sys
    sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
    import tiny, tiny._C

    def test_it_is_the_installed_one():
        assert "site-packages" in tiny.__file__ and tiny._C.answer() == 42
        assert os.path.exists("/data/a") == {in_container}
        assert os.environ["CUDA_VISIBLE_DEVICES"] == {devices!r}
"""


def test_each_installed_wheel_is_tested_and_the_manifest_says_where(project, gpus):
    gpus(1)
    table = f'matrix.python = ["{PYTHON}", "{OTHER_PYTHON}"]\n[tool.wheelkiln.tests]\n'
    project.write({"tests/test_a.py": SUITE.format(in_container=False, devices="0")})
    project.package("c").configure(table).nox("tests")
    assert [(job["kind"], job["gpus"]) for job in project.jobs] == [("wheel", 0)] * 2 + [
        ("test", 1)
    ] * 2
    where = {"runtime": "host", "image": None, "gpus": ["Stand-in GPU"], "attempts": 1}
    passed = where | {"status": "passed", "command": "pytest tests", "commit": None}
    passed["counts"] = {"passed": 1}
    assert project.jobs[-1]["detail"] == "pytest tests passed with 1 GPU (1 passed)"
    assert [entry["tested"] for entry in project.manifest] == [[passed]] * 2

    project.configure(table + 'command = "false"').nox("tests", "--python", PYTHON, succeeds=False)
    assert project.jobs[0]["up_to_date"]
    results = {e["cell"]["python"]: [t["status"] for t in e["tested"]] for e in project.manifest}
    assert results == {PYTHON: ["failed"], OTHER_PYTHON: ["passed"]}


def test_in_a_container(project, python_image):
    table = '[tool.wheelkiln.tests]\nvolumes = ["data:/data"]'
    project.write({"tests/test_a.py": SUITE.format(in_container=True, devices=""), "data/a": ""})
    project.package("c").configure(table, f'image = "{python_image}"', "container").nox("tests")
    [tested] = project.manifest[0]["tested"]
    assert (tested["image"]["name"], tested["gpus"]) == (python_image, [])


@pytest.mark.parametrize(
    "table", ['matrix.platform = ["{other}"]', "[tool.wheelkiln.tests]\ngpus = 1"]
)
def test_what_cant_run_here_is_skipped_and_not_recorded(project, table):
    other = "aarch64" if this_platform() == "x86_64" else "x86_64"
    project.package("pure").configure(table.format(other=other)).nox("tests")
    assert project.jobs[1]["status"] == "skipped"
    assert not project.wheels or "tested" not in project.manifest[0]


@pytest.mark.parametrize("key", ["test-command", "[tool.wheelkiln.tests]\ncommand"])
def test_a_script_with_windows_line_endings_cannot_pass_for_the_tests(project, key):
    project.package("pure").write({"ci/check.sh": b"set -e\r\nfalse\r\necho done\r\n"})
    output = project.configure(f'{key} = "bash ci/check.sh"').nox("tests", succeeds=False)
    assert "ci/check.sh, line 1: it has Windows line endings" in output
