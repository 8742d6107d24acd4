"""A merged wheel's way through tests, runners and an index to its users."""

import json
import os
import shlex
import shutil
import subprocess

import pytest
import uv
from action_runner import Workflow
from indexes import TOKEN, pypiserver
from merged_project import BETWEEN, NEW, OLD, MergedProject, User
from selenium import webdriver
from selenium.webdriver.support.select import Select
from support import PYTHON, commit_all, git, github_event

PUBLISH = '[tool.wheelkiln.publish]\nrepository-url = "{url}"\n'
TESTS = '[tool.wheelkiln.tests]\ncommand = "{command}"\n'


@pytest.fixture
def index(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", TOKEN)
    with pypiserver(tmp_path / "index") as url:
        yield url


def publish(project):
    done = project.invoke("publish", "--force")
    return done.returncode, done.stdout + done.stderr


def uploaded(tmp_path):
    return sorted(name.split("-cp")[0] for name in os.listdir(tmp_path / "index"))


def test_installers_take_it_and_leave_torch_alone(merged, index, torches, tmp_path):
    merged.add_to_table(PUBLISH.format(url=index)).build()
    status, output = publish(merged)
    assert status == 0 and uploaded(tmp_path) == ["tiny-1.0", "tiny-1.0.tar.gz"], output
    shutil.copytree(torches, tmp_path / "index", dirs_exist_ok=True)
    sources = ["--index-url", f"{index}/simple/"]
    for installer in ("pip", "uv"):
        for torch, minor in [(OLD, 12), (NEW, 14)]:
            user = User(tmp_path / f"{installer}-{torch}", f"torch=={torch}")
            user.install(*sources, "tiny", installer=installer)
            assert user.installed == ["tiny-1.0", f"torch-{torch}"]
            assert user.run("import tiny; print(tiny.minors())") == f"{{{minor}}}"

    app = f'[project]\nname = "app"\nversion = "1"\ndependencies = ["tiny", "torch<={BETWEEN}"]\n'
    (tmp_path / "pyproject.toml").write_text(app)
    subprocess.run([uv.find_uv_bin(), "lock", "--no-cache", *sources], cwd=tmp_path, check=True)
    assert f'name = "torch"\nversion = "{OLD}"' in (tmp_path / "uv.lock").read_text()


def test_one_that_holds_only_part_of_the_matrix_is_not_released(merged, index, tmp_path):
    merged.add_to_table(PUBLISH.format(url=index)).build()
    merged.build("--torch", NEW)
    status, output = publish(merged)
    assert status == 1 and "holds other wheels than the matrix gives" in output
    assert not uploaded(tmp_path)


def test_its_failure_in_one_cell_is_not_hidden_by_a_pass_in_another(merged, index, tmp_path):
    fails_in_one_cell = """
        import importlib.util, torch
        assert not (importlib.util.find_spec("_tiny_variants") and "2.12" in torch.__version__)
    """
    merged.write({"tests/run.py": fails_in_one_cell})
    merged.add_to_table(PUBLISH.format(url=index) + TESTS.format(command="python tests/run.py"))
    merged.nox("tests", succeeds=False)
    results = [(job["id"].endswith("-merged"), job["status"]) for job in merged.jobs[3:]]
    assert results == [(False, "passed"), (False, "passed"), (True, "failed"), (True, "passed")]
    status, output = publish(merged)
    assert status == 1 and f"its tests failed (tiny py{PYTHON} torch{OLD}" in output


def test_a_named_index_gets_it_alone_and_is_refused_several_variants(merged, index, tmp_path):
    target = f'{{ repository-url = "{index}", password-env = "TWINE_PASSWORD" }}'
    merged.add_to_table(f"[tool.wheelkiln.publish]\npypi = false\ntargets.own = {target}").build()
    status, output = publish(merged)
    assert status == 0 and "one list" not in output and uploaded(tmp_path) == ["tiny-1.0"]

    table = merged.root / "pyproject.toml"
    table.write_text(table.read_text().replace("merge = true", ""))
    git(merged.root, "commit", "-qam", "separate wheels")
    merged.build()
    status, output = publish(merged)
    assert status == 1 and "own gets 2 variants of tiny in one list" in output


def test_it_is_merged_and_tested_on_runners_of_their_own(project, index, tmp_path, monkeypatch):
    project = MergedProject(project.root)
    project.create(PUBLISH.format(url=index) + TESTS.format(command="python check.py"))
    github_event(monkeypatch, tmp_path, "push", ref="refs/tags/v1.0")
    workflow = Workflow(project.root, tmp_path / "github").run_stages()
    release = workflow.release(TOKEN)
    kinds = [(runner.stage, runner.entry["job"].partition("-")[0]) for runner in workflow.runners]
    assert kinds == [(0, "wheel"), (1, "merge"), (2, "test"), (2, "test")]
    manifest = json.loads((release / "wheelhouse/manifest.json").read_text())
    [entry] = [entry for entry in manifest["wheels"] if "holds" in entry]
    assert sorted(run["cell"]["torch"] for run in entry["tested"]) == [OLD, NEW]
    assert uploaded(tmp_path) == ["tiny-1.0", "tiny-1.0.tar.gz"]


@pytest.fixture
def browser():
    driver, chromium = shutil.which("chromedriver"), shutil.which("chromium")
    if not (driver and chromium):
        pytest.skip("needs chromium and chromedriver; .ci/run installs them")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    # It may reach only loopback. Its sandbox doesn't start as root.
    flags = ["--headless", "--no-sandbox", "--no-proxy-server", "--disable-background-networking"]
    for flag in [*flags, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as running:
        yield running


@pytest.mark.parametrize("is_merged", [False, True])
def test_the_index_page_shows_the_cells_and_a_line_that_installs_the_right_wheel(
    merged, server, browser, torches, tmp_path, is_merged
):
    if not is_merged:
        table = merged.root / "pyproject.toml"
        table.write_text(table.read_text().replace("merge = true", ""))
        merged.merged_wheel.unlink()
        commit_all(merged.root)
        merged.build()
    assert merged.invoke("index", "--output", server.folder).returncode == 0
    browser.get(server.url)
    rows = [row.text for row in browser.find_elements("css selector", "#cells tr")]
    assert rows == [f"Built for Python {PYTHON}", "torch 2.14 x86_64", "torch 2.12 x86_64"]
    glibc = merged.manifest[0]["runs_on"]["glibc"]
    assert browser.find_element("id", "runs").text == f"On x86_64: glibc {glibc}+"
    for installer, torch, minor in [("pip", OLD, 12), ("uv", OLD, 12), ("uv", NEW, 14)]:
        Select(browser.find_element("id", "installer")).select_by_visible_text(installer)
        Select(browser.find_element("id", "torch")).select_by_visible_text(f"2.{minor}")
        words = shlex.split(browser.find_element("id", "command").text)
        assert words[0] == installer
        user = User(tmp_path / f"{installer}-{torch}")
        # The stand-ins take PyPI's place.
        pypi = ["--find-links", torches, "--index-url", f"{server.url}/nothing/"]
        user.install(*words[words.index("install") + 1 :], *pypi, installer=installer)
        tiny = "tiny-1.0" if is_merged else f"tiny-1.0+torch2.{minor}"
        assert user.installed == [tiny, f"torch-{torch}"]
