"""Runs that are spread over many runners. `test_act.py` runs the YAML around these steps."""

import json

from action_runner import Workflow
from indexes import TOKEN, digests, pypiserver
from pure_release import PureRelease
from support import commit_all, git, github_event, stand_in_torch

TABLES = """
matrix.torch = ["2.13.0", "2.14.1"]
shards = 2
[tool.wheelkiln.tests]
command = "python -c 'from tiny import _C'"
[tool.wheelkiln.ci]
runners.gpu = ["self-hosted", "gpu"]
[tool.wheelkiln.publish]
version-file = "setup.py"
repository-url = "{url}"
variant.torch = "2.14"
"""
ON_A_GPU = """
[tool.wheelkiln.tests]
command = "python -c 'import tiny'"
[tool.wheelkiln.ci]
runners.gpu = ["self-hosted", "gpu"]
schedules = { "30 9 * * *" = "nightly" }
"""


def report_of(root):
    return json.loads((root / ".wheelkiln/report.json").read_text())["jobs"]


def test_shards_builds_and_tests_on_their_own_runners_end_in_a_release(
    project, tmp_path, monkeypatch
):
    for version in ("2.13.0", "2.14.1"):
        stand_in_torch(tmp_path / "torches", f"{version}+standin", None)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "torches"))
    github_event(monkeypatch, tmp_path, "push", ref="refs/tags/v1.0")
    with pypiserver(tmp_path / "index") as url:
        project.package("c").configure(TABLES.format(url=url))
        commit_all(project.write({".gitignore": "__pycache__\nwheelhouse"}).root)
        workflow = Workflow(project.root, tmp_path / "github").run_stages()
        release = workflow.release(TOKEN)

    shards = [report_of(r.root)[0]["shard"]["files"] for r in workflow.runners if r.stage == 0]
    assert sorted(shards) == [["csrc/answer.c"], ["csrc/module.c"]]
    labels = [runner.entry["runner"] for runner in workflow.runners if runner.stage == 2]
    assert labels == [["self-hosted", "gpu"]] * 2

    jobs = report_of(release)
    assert [job["status"] for job in jobs] == ["passed"] * 5
    assert [job["compiles"]["c++"] for job in jobs[:2]] == [{"hit": 2, "miss": 0}] * 2
    assert all((release / job["log"]).is_file() for job in jobs)
    manifest = json.loads((release / "wheelhouse/manifest.json").read_text())["wheels"]
    assert [entry["tested"][0]["status"] for entry in manifest] == ["passed"] * 2

    sent = digests((tmp_path / "index").iterdir())
    assert len(sent) == 2 and sent == digests(release.glob(".wheelkiln/releases/*/tiny-*"))


def test_a_fork_gets_hosted_runners_and_a_lost_one_fails_the_report(server, tmp_path, monkeypatch):
    pure = PureRelease(tmp_path / "my project", server.url).set_tables(ON_A_GPU)
    base = pure.examples({"a": "python -V"}).commit()
    git(pure.root, "checkout", "-qb", "bump")
    pure.write({"examples/a/new": ""}).commit("1.1")
    target = {"ref": "main", "sha": base, "repo": {"full_name": "team/tiny"}}
    proposal = {"ref": "bump", "repo": {"full_name": "someone/tiny"}}
    request = {"number": 7, "base": target, "head": proposal}
    github_event(monkeypatch, tmp_path, "pull_request", action="opened", pull_request=request)

    workflow = Workflow(pure.root, tmp_path / "github")
    workflow.run_stages(lost=lambda entry: entry["name"] == "a")
    report, result = workflow.report(status=1)

    assert {runner.entry["runner"] for runner in workflow.runners} == {"ubuntu-latest"}
    assert "its result is missing" in (report / ".wheelkiln/summary.md").read_text()
    assert result.outputs == {}


def test_a_schedule_runs_a_nightly_in_a_workflow_of_ones_own(server, tmp_path, monkeypatch):
    pure = PureRelease(tmp_path / "my project", server.url)
    pure.set_tables(ON_A_GPU[ON_A_GPU.index("[tool.wheelkiln.ci]") :]).commit()
    github_event(monkeypatch, tmp_path, "schedule", schedule="30 9 * * *", ref="refs/heads/main")
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    assert pure.invoke("plan", "--github").returncode == 0
    outputs = dict(line.split("=", 1) for line in (tmp_path / "outputs").read_text().splitlines())
    monkeypatch.setenv("WHEELKILN_TICKET", outputs["ticket"])

    [entry] = json.loads(outputs["stages"])[0]["include"]
    pure.nox("ci", *(f"--{option}={entry[option]}" for option in ("job", "shard", "deadline")))
    (pure.root / ".wheelkiln/outgoing").rename(pure.root / ".wheelkiln/incoming")
    pure.forget_wheels()
    pure.nox("ci", "--gather")

    assert list(pure.root.glob("wheelhouse/tiny-1.0.dev2*"))
    assert (pure.root / ".wheelkiln/badges").is_dir()
