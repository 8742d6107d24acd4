"""A release that is due is made, or fails the run."""

import shutil

import pytest
from action_runner import Workflow
from indexes import SIGN_IN_PAGE, TOKEN
from pure_release import BUILD_SYSTEM
from support import git, github_event, write_files

GITHUB = 'targets.github = { github-release = "v{version}" }\n'
OTHER_OWNER = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1", "GIT_CONFIG_NOSYSTEM": "1"}


def lose(pure, version):
    """Commit a version whose own run never got to its release."""
    pure.pushed = pure.commit(version)
    pure.commit()


def test_the_next_run_sends_it_and_later_ones_build_nothing_for_it(pure, index):
    pure.set_tables(wheel='paths = ["tiny/**", "backend.py", "VERSION"]')
    lose(pure, "1.1")
    assert "sent 2 files" in pure.push() and len(index.files()) == 2
    pure.write({"notes.txt": ""}).commit()
    assert "1.1 is on the index already" in pure.push() and pure.jobs == []


def test_what_was_configured_after_the_version_was_set_is_never_due(pure, index):
    pure.configure(BUILD_SYSTEM).commit("1.1")
    pure.pushed = pure.set_tables("sdist = false").commit()
    pure.commit()
    assert "set before publishing was configured" in pure.push() and index.requests == []

    pure.commit("1.2")
    pure.push()
    pure.set_tables().write({"tiny/__init__.py": "later = True"}).commit()
    assert "1.2 is on the index already" in pure.push() and len(index.files()) == 1


def test_a_shallow_clone_that_cannot_tell_sends_nothing(pure, index, tmp_path):
    lose(pure, "1.1")
    pure.pushed = git(pure.root, "rev-parse", "HEAD")
    pure.commit()
    git(tmp_path, "clone", "-q", "--depth=2", pure.root.as_uri(), "clone")
    pure.root = tmp_path / "clone"
    assert "fetch-depth: 0" in pure.push(succeeds=False) and index.uploads == []


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "from setuptools import setup\nNAME = 'Tiny'\nsetup(name=NAME)"},
        {"setup.cfg": "[tool:other]\nname = other\n[metadata]\nname = tiny"},
    ],
)
def test_the_index_is_asked_for_the_package_and_not_for_its_table(pure, index, files):
    pyproject = pure.set_tables("sdist = false").root / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("wheels.tiny", "wheels.kernels"))
    pure.write(files).commit("1.1")
    pure.push()
    assert len(index.files()) == 1
    shutil.rmtree(pure.root / "wheelhouse")
    pure.commit()
    assert "is on the index already" in pure.push()


def test_only_ci_on_a_release_branch_asks_the_index(pure, index):
    lose(pure, "1.1")
    assert pure.invoke("plan").returncode == 0
    git(pure.root, "checkout", "-qb", "feature")
    assert "missing" not in pure.nox("ci") and index.requests == []
    git(pure.root, "checkout", "-q", "main")
    index.intercept = lambda *_: "500"
    assert f"whether 1.1 is on {index.url} is unknown" in pure.nox("ci") and index.uploads == []


def test_many_runners_send_it_too(pure, index, tmp_path, monkeypatch):
    lose(pure, "1.1")
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/main", before=pure.pushed)
    Workflow(pure.root, tmp_path / "github").run_stages().release(TOKEN)
    assert len(index.files()) == 2


def test_the_next_run_finishes_a_broken_release_with_its_own_bytes(pure, index):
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
    pure.push()
    assert (github.releases[0]["tag_name"], github.releases[0]["draft"]) == ("v1.1", False)


def test_a_half_sent_release_whose_bundle_is_lost_fails_the_run(pure, index):
    pure.commit()
    write_files(index.folder, {"tiny-1.0-py3-none-any.whl": ""})
    output = pure.push(succeeds=False)
    assert "with other bytes" in output and "--resume" in output and index.uploads == []


def test_git_refuses_the_checkouts_owner(pure, index):
    pure.commit("1.1")
    output = pure.push(succeeds=False, env=OTHER_OWNER)
    assert "a release is due" in output and "dubious ownership" in output and index.uploads == []


def test_a_version_below_the_indexs_is_refused_on_main(pure, index):
    write_files(index.folder, {"tiny-1.1.tar.gz": ""})
    pure.pushed = pure.set_tables("sdist = false").commit("0.5")
    pure.commit("0.6")
    assert "0.6, is lower than 1.1" in pure.push(succeeds=False) and index.uploads == []
    assert "0.6, is lower than 1.1" in pure.push(succeeds=False)


def test_a_sign_in_page_stops_a_release_before_any_upload(pure, index):
    index.intercept = lambda handler, _: handler.reply(200, SIGN_IN_PAGE) or True
    done = pure.invoke("publish")
    assert done.returncode == 1 and "sign-in page" in done.stdout and index.uploads == []


@pytest.mark.exhaustive
def test_force_and_a_release_branch_may_go_below_the_index(pure, index):
    write_files(index.folder, {"tiny-2.0.tar.gz": ""})
    pure.set_tables('[tool.wheelkiln.ci]\nrelease-branches = ["r*"]').commit()
    pure.build()
    assert f"sent 2 files to {index.url}," in pure.invoke("publish", "--force").stdout
    git(pure.root, "checkout", "-qb", "r1")
    pure.commit("1.1")
    pure.build()
    assert "sent 2 files" in pure.invoke("publish").stdout


@pytest.mark.exhaustive
def test_a_nightly_warns_too(pure, index):
    assert f"1.0 is missing from {index.url}" in pure.nox("nightly")
