"""Whether a publish job is planned. Only git takes part."""

import shutil

import pytest
from support import Project, commit_all, git, github_event

from wheelkiln.config.project import load_project
from wheelkiln.config.request import ReleaseOptions, Request
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.run.pipeline import plan_change, plan_for_github
from wheelkiln.run.planning.sessions import plan_session

TABLE = """
[tool.wheelkiln.publish]
version-file = "tiny/version.py"
repository-url = "http://127.0.0.1:9/"
"""
TARGET = 'targets.own = { repository-url = "http://127.0.0.1:9/own" }\n'
BRANCHES = 'ci.release-branches = ["r*"]'


def bump(project, version, comment=""):
    return commit_all(
        project.write({"tiny/version.py": f"__version__ = '{version}'{comment}"}).root
    )


def decision(project, base=None, everything=False):
    plan = plan_change(project.root, base, everything).to_json()
    found = [job for job in plan["jobs"] + plan["skipped"] if job["kind"] == "publish"]
    assert len(found) == 1
    return found[0]


def is_planned(project, **options):
    return "id" in decision(project, **options)


@pytest.fixture
def repository(project):
    """Its version was set before publishing was configured, so it was never due."""
    bump(project.package("pure").configure(), "1.0")
    commit_all(project.configure(TABLE, BRANCHES).root)
    return project


@pytest.fixture
def event(monkeypatch, tmp_path):
    return lambda name, **payload: github_event(monkeypatch, tmp_path, name, **payload)


def test_a_new_version_needs_its_wheels_and_their_tests(repository):
    commit_all(repository.configure(f"paths = []\n{TABLE}[tool.wheelkiln.tests]").root)
    bump(repository, "1.1-RC1")
    plan, outputs = plan_for_github(repository.root, None, False)
    wheel, test, publish = plan.to_json()["jobs"]
    assert publish["version"] == "1.1rc1" and "conditional" not in publish
    assert publish["needs"] == [wheel["id"], test["id"]]
    assert "publish" not in outputs["matrix"] + outputs["stages"] and outputs["publish"] == "true"


@pytest.mark.parametrize("edit", [("1.0", "  # a comment"), ("1.0.0", ""), ("v1.0", "")])
def test_the_same_value_publishes_nothing(repository, edit):
    bump(repository, *edit)
    assert "the version is still 1.0" in decision(repository)["reason"]


@pytest.mark.parametrize(("version", "error"), [("1.0rc1", "went down"), ("x", "can't be read")])
def test_a_lower_or_unreadable_version_is_an_error(repository, version, error):
    bump(repository, version)
    with pytest.raises(WheelkilnError, match=error):
        decision(repository)


def test_a_push_of_several_commits_counts_whole(repository, event):
    before = git(repository.root, "rev-parse", "HEAD")
    bump(repository, "1.1")
    commit_all(repository.root)
    assert decision(repository)["conditional"]
    assert "conditional" not in decision(repository, base=before)
    event("push", ref="refs/heads/main", before=before)
    assert decision(repository)["reason"] == "the version went from 1.0 to 1.1"


def test_with_no_base_the_index_decides(repository, event):
    assert not is_planned(repository, everything=True)
    bump(repository, "1.1")
    commit_all(repository.root)
    assert decision(repository)["conditional"] and decision(repository, everything=True)["needs"]
    event("push", ref="refs/heads/main", before="0" * 40)
    assert decision(repository)["conditional"]


def test_catch_up_leaves_an_unchanged_version_to_the_index(repository):
    commit_all(repository.configure(f"{TABLE}catch-up = true").root)
    assert decision(repository)["conditional"]
    git(repository.root, "checkout", "-qb", "feature")
    assert not is_planned(repository)


@pytest.mark.parametrize("fault", ["another owner", "no repository", "a damaged index"])
def test_in_ci_an_unreadable_checkout_is_never_a_quiet_skip(repository, event, monkeypatch, fault):
    before = git(repository.root, "rev-parse", "HEAD")
    bump(repository, "1.1")
    if fault == "another owner":
        monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    elif fault == "no repository":
        shutil.rmtree(repository.root / ".git")
    else:
        repository.write({".git/index": "damaged"})
    assert not is_planned(repository)
    event("push", ref="refs/heads/feature", before=before)
    assert not is_planned(repository)
    for ref in ("refs/heads/main", "refs/tags/v1.1"):
        event("push", ref=ref, before=before)
        assert is_planned(repository)


def test_a_version_from_tags_needs_git_and_its_tags(repository, event, tmp_path):
    repository.configure(TABLE.replace("version-file", "# "))
    commit_all(repository.write({"setup.py": "setup(use_scm_version=True)"}).root)
    git(repository.root, "tag", "v2.0")
    before = commit_all(repository.root)
    git(tmp_path, "clone", "-q", "--depth=1", repository.root.as_uri(), "clone")
    clone = Project(tmp_path / "clone")
    event("push", ref="refs/heads/main", before=before)
    planned = plan_session("ci", load_project(clone.root), Request())
    [warning] = planned.kinds["publish"].review(None, planned.plan.jobs)
    assert "fetch-depth: 0" in warning
    shutil.rmtree(clone.root / ".git")
    with pytest.raises(WheelkilnError, match="a release may be due"):
        decision(clone)


def test_only_release_branches_and_clean_trees_publish(repository):
    git(repository.root, "checkout", "-qb", "feature")
    bump(repository, "1.1")
    assert "feature is neither main" in decision(repository)["reason"]
    git(repository.root, "checkout", "-qb", "r1.1")
    assert is_planned(repository)
    repository.write({"notes.txt": ""})
    assert "dirty (notes.txt)" in decision(repository)["reason"]
    commit_all(repository.root)
    assert decision(repository)["reason"] == "the version is still 1.1, so the index decides"


@pytest.mark.parametrize(
    "name", ["pull_request", "pull_request_target", "merge_group", "workflow_run", "issue_comment"]
)
def test_a_pull_request_never_publishes(repository, event, name):
    bump(repository, "1.1")
    event(name, ref="refs/heads/main")
    assert not is_planned(repository) and not is_planned(repository, everything=True)
    forced = Request(release=ReleaseOptions(force=True))
    with pytest.raises(WheelkilnError, match="nothing may be published"):
        plan_session("publish", load_project(repository.root), forced)


def test_gitlab(repository, monkeypatch):
    bump(repository, "1.1")
    monkeypatch.setenv("CI_PIPELINE_SOURCE", "push")
    monkeypatch.setenv("CI_COMMIT_TAG", "v1.1")
    assert is_planned(repository)
    monkeypatch.setenv("CI_MERGE_REQUEST_IID", "7")
    assert not is_planned(repository)


def test_a_tag_or_a_release_must_match(repository, event):
    event("push", ref="refs/tags/v1.0.0")
    assert "conditional" not in decision(repository) and is_planned(repository)
    event("release", action="created", release={"tag_name": "v1.0", "draft": True})
    assert not is_planned(repository)
    event("release", action="published", release={"tag_name": "v1.1"})
    with pytest.raises(WheelkilnError, match="doesn't match the version"):
        decision(repository)
    git(repository.root, "tag", "v1.1")
    bump(repository, "1.1")
    with pytest.raises(WheelkilnError, match="HEAD is not the commit"):
        decision(repository)


def test_the_version_is_found_where_the_backend_finds_it(repository):
    table = TABLE.replace("version-file", "# ")
    commit_all(repository.configure(f'{table}[tool.hatch.version]\npath = "tiny/version.py"').root)
    bump(repository, "1.1")
    assert decision(repository)["version"] == "1.1"

    commit_all(repository.configure(table).write({"setup.py": "setup(use_scm_version=True)"}).root)
    assert "no git tag" in decision(repository)["reason"]
    git(repository.root, "tag", "v2.0")
    assert decision(repository)["version"] == "2.0"
    commit_all(repository.root)
    assert not is_planned(repository)


def test_new_cells_join_a_version_only_while_its_code_is_unchanged(repository):
    def use(*torches):
        matrix = f"matrix.torch = {list(torches)}"
        table = f'{matrix}\n{TABLE}variant.torch = "2.12"\n{TARGET}'
        commit_all(repository.configure(table).root)

    use("2.12.0")
    commit_all(repository.root)
    assert not is_planned(repository)
    use("2.12.0", "2.13.0")
    assert decision(repository)["conditional"]
    commit_all(repository.write({"tiny/new.py": ""}).root)
    use("2.12.0", "2.13.0", "2.14.1")
    assert "tiny/new.py has changed since 1.0" in decision(repository)["reason"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('matrix.torch = ["2.13.0", "2.14.1"]\n' + TABLE, 'like variant = { torch = "2.14.1" }'),
        ('matrix.torch = ["2.13.0"]\n' + TABLE + 'variant.torch = "2.9"', "matches no cell"),
        ('source = "flash-attn==2.8.3"\n' + TABLE + 'wheels = ["tiny"]', "somebody else's package"),
        ('source = "flash-attn==2.8.3"\n' + TABLE, "has nothing to publish"),
        (TABLE + 'targets.a.repository-url = "https://upload.pypi.org/legacy/"', "its own rules"),
        (TABLE + "targets.a = {}", "needs either a repository-url"),
        (TABLE + 'index-url = "https://me:secret@example.invalid"', "holds credentials"),
        (TABLE + 'wheels = ["tini"]', "Did you mean 'tiny'?"),
        (TABLE.replace("version.py", "gone.py"), "there is no file tiny/gone.py"),
    ],
)
def test_bad_tables(repository, table, message):
    with pytest.raises(ConfigError) as error:
        decision(repository.configure(table))
    assert message in str(error.value)
