import os
import shutil

import pytest
from support import commit_all, git, write_files

from wheelkiln.errors import WheelkilnError
from wheelkiln.repo import git as queries
from wheelkiln.repo.git import commit_of, why_git_fails


def test_no_repository_and_no_commit_are_not_failures(tmp_path):
    assert why_git_fails(tmp_path) is None
    git(tmp_path, "init", "-q")
    assert why_git_fails(tmp_path) is None and commit_of(tmp_path, "HEAD") is None
    commit_all(tmp_path)
    assert why_git_fails(tmp_path) is None


def test_a_refused_owner_is_a_failure_with_gits_own_fix(tmp_path, monkeypatch):
    write_files(tmp_path, {"below/a": ""})
    commit_all(tmp_path)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert "safe.directory" in why_git_fails(tmp_path / "below")


def test_a_missing_git_is_a_failure(tmp_path, monkeypatch):
    commit_all(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert why_git_fails(tmp_path) == "git: No such file or directory"


def test_a_lost_commit_is_a_failure(tmp_path):
    shutil.rmtree(tmp_path / ".git/objects" / commit_all(tmp_path)[:2])
    assert "HEAD" in why_git_fails(tmp_path)


def test_a_git_that_hangs_is_an_error_and_not_a_missing_commit(tmp_path, monkeypatch):
    write_files(tmp_path, {"git": "#!/bin/sh\nexec sleep 600"})
    (tmp_path / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(queries, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(WheelkilnError, match="git gave no answer"):
        commit_of(tmp_path, "HEAD")
