"""The base of a change, for each event of GitHub and GitLab."""

import json

import pytest
from support import Project, commit_all, git

from wheelkiln.run.pipeline import plan_change

ZEROS, MISSING = "0" * 40, "1234567" * 5 + "89abc"
ALL = ["a", "b", "c", "d"]


@pytest.fixture
def origin(project):
    """main edits `a` after r1 left it. r1 edits `b`. fix, off r1, edits `c` and then `d`."""
    table = '[tool.wheelkiln.ci]\nrelease-branches = ["r*"]\nrunners = { cpu = "any" }'
    commit_all(project.configure(table).examples(dict.fromkeys(ALL, "")).root)
    git(project.root, "tag", "start")
    for branch, start, names in (("r1", "main", "b"), ("fix", "r1", "cd"), ("main", "main", "a")):
        git(project.root, "checkout", "-qB", branch, start)
        for name in names:
            commit_all(project.write({f"examples/{name}/x.py": ""}).root)
    return project


@pytest.fixture
def ci(origin, tmp_path, monkeypatch):
    class Runner:
        def __init__(self):
            self.root = tmp_path / "clone"

        def sha(self, ref):
            return git(origin.root, "rev-parse", ref)

        def check_out(self, branch, *options):
            git(tmp_path, "clone", "-qb", branch, *options, origin.root.as_uri(), self.root)
            git(self.root, "checkout", "-q", "--detach")
            git(self.root, "branch", "-D", branch)
            # Only commits count in CI.
            Project(self.root).write({"examples/stray.txt": ""})
            return self

        def github(self, name, **payload):
            (tmp_path / "event.json").write_text(json.dumps(payload))
            return self.run(GITHUB_EVENT_NAME=name, GITHUB_EVENT_PATH=str(tmp_path / "event.json"))

        def pull_request(self, branch, sha=MISSING, draft=False):
            base = {"ref": branch, "sha": sha}
            return self.github("pull_request", pull_request={"base": base, "draft": draft})

        def push(self, branch, before):
            return self.github("push", ref=f"refs/heads/{branch}", before=before)

        def gitlab(self, source, **variables):
            named = {f"CI_{name}": value for name, value in variables.items()}
            return self.run(GITLAB_CI="true", CI_PIPELINE_SOURCE=source, **named)

        def run(self, **variables):
            with monkeypatch.context() as patch:
                for name, value in {"CI": "true", **variables}.items():
                    patch.setenv(name, value)
                self.plan = plan_change(self.root, None, False)
            jobs = [job for job in self.plan.jobs if job.kind == "example"]
            self.reason = jobs[0].reason if jobs else None
            return [job.name for job in jobs]

    return Runner()


def test_a_pull_request_is_compared_with_the_branch_that_it_targets(ci):
    assert ci.check_out("fix").pull_request("r1") == ["c", "d"] and ci.plan.base == ci.sha("r1")
    assert ci.pull_request("main", ci.sha("main")) == ["b", "c", "d"]
    assert ci.pull_request("r1", ci.sha("fix^")) == ["c", "d"]
    assert ci.pull_request("deleted", ci.sha("r1")) == ["c", "d"]


def test_a_merge_commit_and_a_merge_queue_leave_out_what_the_target_did(origin, ci):
    git(origin.root, "checkout", "-qb", "queue", "main")
    git(origin.root, "merge", "-qm", "merge", "r1")
    assert ci.check_out("queue").pull_request("main", ci.sha("start")) == ["b"]
    group = {"base_ref": "refs/heads/main", "base_sha": ci.sha("main")}
    assert ci.github("merge_group", merge_group=group) == ["b"]


def test_a_pull_request_that_is_merged_or_not_checked_out_never_gives_nothing(ci):
    assert ci.check_out("main").pull_request("main", ci.sha("start")) == ["a"]
    assert ci.pull_request("main", ci.sha("main")) == ALL and ci.reason.startswith("no base")


def test_a_clone_of_depth_1_selects_everything_and_says_what_to_do(ci):
    assert ci.check_out("fix", "--depth=1").pull_request("r1", ci.sha("r1")) == ALL
    assert "shallow" in ci.reason and "fetch-depth: 0" in ci.reason and ci.plan.base is None
    assert ci.push("main", ci.sha("fix^")) == ALL and "shallow" in ci.reason


def test_a_draft_gets_no_gpu_work(origin, ci):
    origin.configure("[tool.wheelkiln.tests]\n[tool.wheelkiln.examples.overrides.b]\ngpus = 0")
    commit_all(origin.root)
    assert ci.check_out("main", "--depth=1").pull_request("r1", draft=True) == ["b"]
    assert [job.kind for job in ci.plan.jobs] == ["wheel", "example"]
    assert [s.name for s in ci.plan.skipped if "draft" in s.reason] == ["tiny", "a", "c", "d"]


def test_a_push_to_main_or_a_release_branch_covers_all_its_commits(ci):
    assert ci.check_out("fix").push("main", ci.sha("r1")) == ["c", "d"]
    assert ci.push("r2", ci.sha("fix^")) == ["d"]


def test_a_push_to_another_branch_covers_all_that_is_not_merged(ci):
    ci.check_out("fix")
    for before in (ci.sha("fix^"), ZEROS, MISSING):
        assert ci.push("fix", before) == ["b", "c", "d"] and ci.plan.base == ci.sha("start")


def test_a_force_push_to_main_covers_what_it_dropped_or_says_that_it_cant(ci):
    assert ci.check_out("main").push("main", ci.sha("r1")) == ["a", "b"]
    assert ci.push("main", MISSING) == ALL and "not in this clone" in ci.reason
    assert ci.push("main", ZEROS) == ALL and "this push created main" in ci.reason


def test_other_events_select_everything(ci):
    ci.check_out("main")
    assert ci.github("push", ref="refs/tags/v1") == ALL and ci.reason == "a tag was pushed"
    assert ci.github("schedule") == ALL and ci.reason == "a scheduled run"
    assert ci.github("workflow_dispatch") == ALL and ci.reason == "a manual run"
    assert ci.github("issue_comment") == ALL
    assert ci.run(GITHUB_EVENT_NAME="push", GITHUB_EVENT_PATH="missing.json") == ALL


def test_gitlab(ci):
    # GitLab fetches only the pipeline's own branch.
    ci.check_out("fix", "--single-branch")
    request = {
        "MERGE_REQUEST_TARGET_BRANCH_NAME": "r1",
        "MERGE_REQUEST_DIFF_BASE_SHA": ci.sha("r1"),
    }
    assert ci.gitlab("merge_request_event", **request) == ["c", "d"]
    assert ci.gitlab("merge_request_event", **request, MERGE_REQUEST_DRAFT="true") == []
    assert ci.gitlab("merge_request_event", **request, MERGE_REQUEST_TITLE="Draft: a") == []
    push = {"COMMIT_BRANCH": "trunk", "DEFAULT_BRANCH": "trunk"}
    assert ci.gitlab("push", **push, COMMIT_BEFORE_SHA=ci.sha("fix^")) == ["d"]
    assert ci.gitlab("push", COMMIT_TAG="v1") == ALL and ci.reason == "a tag was pushed"
    assert ci.gitlab("schedule") == ci.gitlab("web") == ALL
