"""The workflows that the first release's `init` wrote, played with today's wheelkiln."""

import json
import os
import zipfile

from indexes import TOKEN, digests, pypiserver
from support import commit_all, from_conda_forge, git, stand_in_torch
from workflow_player import Player, add_first_workflow

TABLES = """
matrix.torch = ["2.13.0", "2.14.1"]
shards = 2
[tool.wheelkiln.tests]
command = "python -c 'from tiny import _C'"
[tool.wheelkiln.ci]
runners.gpu = ["self-hosted", "gpu"]
schedules = {{ "30 9 * * *" = "nightly" }}
[tool.wheelkiln.publish]
version-file = "setup.py"
repository-url = "{url}"
variant.torch = "2.14"
"""


def pull_request(base, head_repository="team/tiny"):
    target = {"ref": "main", "sha": base, "repo": {"full_name": "team/tiny"}}
    proposal = {"ref": "bump", "repo": {"full_name": head_repository}}
    return {"action": "opened", "pull_request": {"number": 7, "base": target, "head": proposal}}


def report_of(runner):
    return json.loads((runner["root"] / ".wheelkiln/report.json").read_text())["jobs"]


def test_a_pull_request_and_then_its_release_on_many_runners(project, tmp_path, monkeypatch):
    for version in ("2.13.0", "2.14.1"):
        stand_in_torch(tmp_path / "torches", f"{version}+standin", None)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "torches"))
    player = Player(project.root, tmp_path / "github", {"release": {"PYPI_TOKEN": TOKEN}})
    with pypiserver(tmp_path / "index") as url:
        project.package("c").configure(TABLES.format(url=url)).examples({"a": "python -V"})
        add_first_workflow(project, "many-runners")
        before = commit_all(project.write({".gitignore": "__pycache__\nwheelhouse"}).root)
        git(project.root, "checkout", "-qb", "bump")
        setup = (project.root / "setup.py").read_text().replace('"1.0"', '"1.1"')
        commit_all(project.write({"setup.py": setup, "examples/a/new": ""}).root)

        # From a fork, and the runner of the example never answers.
        player.lost = lambda matrix: matrix.get("name") == "a"
        results = player.play("pull_request", pull_request(before, "someone/tiny"))
        assert results == {
            "plan": "success",
            "first": "failure",
            "second": "success",
            "report": "failure",
        }
        assert {runner["label"] for runner in player.runners} == {"ubuntu-latest"}
        assert all(
            TOKEN not in str(r["variables"]) and "own-token" not in str(r["variables"])
            for r in player.runners
        )
        assert "its result is missing" in (player.runners[-1]["home"] / "summary.md").read_text()

        git(project.root, "checkout", "-qB", "main")
        player.lost = lambda _: False
        results = player.play("push", {"ref": "refs/heads/main", "before": before})
    assert results == dict.fromkeys(["plan", "first", "second", "third", "release"], "success")
    assert not any(runner.get("read a proposal") for runner in player.runners)
    shards = [report_of(r)[0]["shard"]["files"] for r in player.runners if r["matrix"].get("shard")]
    assert sorted(shards) == [["csrc/answer.c"], ["csrc/module.c"]]
    last = player.runners[-1]
    jobs = report_of(last)
    assert [job["status"] for job in jobs] == ["passed"] * 6
    assert [job["compiles"]["c++"] for job in jobs[:2]] == [{"hit": 2, "miss": 0}] * 2
    assert all((last["root"] / job["log"]).is_file() for job in jobs)
    assert [r["label"] for r in player.runners if r["job"] == "third"] == [
        ["self-hosted", "gpu"]
    ] * 2
    manifest = json.loads((last["root"] / "wheelhouse/manifest.json").read_text())["wheels"]
    assert [entry["tested"][0]["status"] for entry in manifest] == ["passed"] * 2
    kept = player.run.glob("artifacts/wheelkiln-1/.wheelkiln/releases/*/tiny-*")
    assert (
        digests(kept) == digests((tmp_path / "index").iterdir())
        and len(digests((tmp_path / "index").iterdir())) == 2
    )


def test_a_schedule_on_many_runners_and_a_release_on_one(project, tmp_path):
    player = Player(project.root, tmp_path / "github", {"release": {"PYPI_TOKEN": TOKEN}})
    with pypiserver(tmp_path / "index") as url:
        tables = TABLES.format(url=url)
        project.package("pure").configure(tables[tables.index("[tool.wheelkiln.ci]") :])
        add_first_workflow(project, "many-runners")
        commit_all(project.write({".gitignore": "__pycache__\nwheelhouse"}).root)
        results = player.play("schedule", {"schedule": "30 9 * * *", "ref": "refs/heads/main"})
        assert results == dict.fromkeys(["plan", "first", "report"], "success")
        root = player.runners[-1]["root"]
        assert (
            list(root.glob("wheelhouse/tiny-1.0.dev2*")) and (root / ".wheelkiln/badges").is_dir()
        )

        add_first_workflow(project, "one-runner")
        commit_all(project.root)
        assert player.play("push", {"ref": "refs/tags/v1.0"}) == {"ci": "success"}
    assert len(list((tmp_path / "index").iterdir())) == 2


def test_a_release_holds_the_files_that_are_in_lfs(project, tmp_path, monkeypatch):
    git_lfs = from_conda_forge("git-lfs", tmp_path)
    monkeypatch.setenv("PATH", str(git_lfs), prepend=os.pathsep)
    # Otherwise a machine's own settings could fetch the files, whatever the workflow says.
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    player = Player(project.root, tmp_path / "github", {"release": {"PYPI_TOKEN": TOKEN}})
    with pypiserver(tmp_path / "index") as url:
        project.package("pure").configure(f'[tool.wheelkiln.publish]\nrepository-url = "{url}"')
        commit_all(project.write({".gitignore": "__pycache__\nwheelhouse"}).root)
        git(project.root, "lfs", "install", "--local")
        git(project.root, "lfs", "track", "tiny/weights.txt")
        add_first_workflow(project.write({"tiny/weights.txt": "heavy"}), "one-runner-lfs")
        commit_all(project.root)
        assert git(project.root, "show", "HEAD:tiny/weights.txt").startswith("version https://")
        assert player.play("push", {"ref": "refs/tags/v1.0"}) == {"ci": "success"}
    with zipfile.ZipFile(next((tmp_path / "index").glob("*.whl"))) as wheel:
        assert wheel.read("tiny/weights.txt") == b"heavy"
