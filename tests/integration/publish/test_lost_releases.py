"""A release that is due is made, fails the run, or is named in a warning."""

import re
import shlex
import shutil

import pytest
from indexes import SIGN_IN_PAGE, TOKEN
from support import git, write_files
from workflow_player import Player, add_first_workflow

GITHUB = 'targets.github = { github-release = "v{version}" }\n'
OTHER_OWNER = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_NOSYSTEM": "1"}


def lose(pure, version):
    """Commit a version whose own run never got to its release."""
    pure.pushed = pure.commit(version)
    pure.commit()


def run_advice(pure, output):
    """Run the commands that the warning gives."""
    [warning] = re.findall(r"^::warning title=publish::(.*)", output, re.MULTILINE)
    for program, *arguments in map(shlex.split, re.findall(r"`(.*?)`", warning)):
        if program == "nox":
            pure.nox(arguments[1], *arguments[3:])
        else:
            assert pure.invoke(*arguments).returncode == 0


def test_later_runs_warn_until_the_command_that_they_give_is_run(pure, index):
    lose(pure, "1.1")
    output = pure.push()
    assert "warning: 1.1 is missing from pypi" in output and index.uploads == []
    assert "1.1 is missing" in (pure.root / ".wheelkiln/summary.md").read_text()
    run_advice(pure, output)
    assert len(index.files()) == 2
    assert "warning" not in pure.push()


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "from setuptools import setup\nNAME = 'Tiny'\nsetup(name=NAME)"},
        {"setup.cfg": "[tool:other]\nname = other\n[metadata]\nname = tiny"},
    ],
)
def test_the_index_is_asked_for_the_package_and_not_for_its_table(pure, index, files):
    pyproject = pure.root / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("wheels.tiny", "wheels.kernels"))
    pure.write(files).commit("1.1")
    pure.push()
    assert len(index.files()) == 2
    shutil.rmtree(pure.root / "wheelhouse")
    pure.commit()
    assert "missing" not in pure.push()


def test_only_ci_on_a_release_branch_asks_the_index(pure, index):
    lose(pure, "1.1")
    assert pure.invoke("plan").returncode == 0
    git(pure.root, "checkout", "-qb", "feature")
    assert "missing" not in pure.nox("ci") and index.requests == []
    git(pure.root, "checkout", "-q", "main")
    index.intercept = lambda *_: "500"
    assert "whether 1.1 is on pypi is unknown" in pure.nox("ci") and len(index.requests) == 1


def test_the_first_releases_workflow_warns_in_its_report_job(pure, tmp_path):
    add_first_workflow(pure, "many-runners")
    lose(pure, "1.1")
    player = Player(pure.root, tmp_path / "github", {"release": {"PYPI_TOKEN": TOKEN}})
    results = player.play("push", {"ref": "refs/heads/main", "before": pure.pushed})
    assert results == {"plan": "success", "report": "success"}
    assert "::warning title=publish::1.1 is missing" in player.runners[-1]["output"]
    assert "1.1 is missing" in (player.runners[-1]["home"] / "summary.md").read_text()


def test_catch_up_finishes_a_broken_release_with_its_own_bytes(pure, index):
    pure.set_tables("catch-up = true")
    lose(pure, "1.1")
    index.intercept = lambda *_: "403" if len(index.uploads) > 1 else None
    pure.push(succeeds=False)
    assert len(index.files()) == 1
    index.intercept = lambda *_: None
    pure.write({"tiny/__init__.py": "later = True"}).commit()
    assert "going on from" in pure.push() and len(index.files()) == 2


@pytest.mark.exhaustive
def test_a_draft_that_has_every_file_is_not_taken_for_a_release(pure, github):
    pure.set_tables(f"pypi = false\n{GITHUB}").commit("1.1")
    github.intercept = lambda h: h.command == "PATCH" and (h.reply(403, b"{}") or True)
    pure.push(succeeds=False)
    github.intercept = lambda _: None
    pure.commit()
    output = pure.push()
    assert "publishes the draft" in output
    run_advice(pure, output)
    assert (github.releases[0]["tag_name"], github.releases[0]["draft"]) == ("v1.1", False)


def test_publishing_with_nothing_due_says_what_is_incomplete(pure, index):
    pure.commit()
    write_files(index.folder, {"tiny-1.0-py3-none-any.whl": ""})
    output = pure.invoke("publish").stdout
    assert "1.0 is incomplete on pypi, which lacks the sdist" in output and "--resume" in output


def test_git_refuses_the_checkouts_owner(pure, index):
    pure.commit("1.1")
    output = pure.push(succeeds=False, env=OTHER_OWNER)
    assert "a release is due" in output and "dubious ownership" in output and index.uploads == []


def test_a_version_below_the_indexs_is_refused_on_main(pure, index):
    write_files(index.folder, {"tiny-1.1.tar.gz": ""})
    pure.pushed = pure.commit("0.5")
    pure.commit("0.6")
    assert "0.6, is lower than 1.1" in pure.push(succeeds=False) and index.uploads == []
    assert "0.6, is lower than 1.1" in pure.push()


def test_a_sign_in_page_stops_a_release_before_any_upload(pure, index):
    index.intercept = lambda handler, _: handler.reply(200, SIGN_IN_PAGE) or True
    done = pure.invoke("publish")
    assert done.returncode == 1 and "sign-in page" in done.stdout and index.uploads == []


@pytest.mark.exhaustive
def test_force_and_a_release_branch_may_go_below_the_index(pure, index):
    write_files(index.folder, {"tiny-2.0.tar.gz": ""})
    pure.set_tables('[tool.wheelkiln.ci]\nrelease-branches = ["r*"]').commit()
    pure.build()
    assert "sent 2 files" in pure.invoke("publish", "--force").stdout
    git(pure.root, "checkout", "-qb", "r1")
    pure.commit("1.1")
    pure.build()
    assert "sent 2 files" in pure.invoke("publish").stdout


@pytest.mark.exhaustive
def test_a_nightly_warns_too(pure):
    assert "1.0 is missing from pypi" in pure.nox("nightly")
