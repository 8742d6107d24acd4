"""How long a runner has, which runners a workflow reaches, and which toolchains are saved."""

import os

import pytest
import yaml
from action_runner import run_step
from support import REPOSITORY, commit_all, github_event

from wheelkiln.cli.action.runner import deadline_seconds, saving_toolchains
from wheelkiln.cli.init.caller import JOBS
from wheelkiln.cli.init.command import initialise
from wheelkiln.system.cache_dir import Cache

HOUR = 3600


def test_a_job_may_take_longer_than_its_deadline(project):
    commit_all(project.configure('[tool.wheelkiln.ci]\ndeadline = "20h"').root)
    assert run_step(project.root, "plan").outputs["minutes"] == "1230"
    jobs = yaml.safe_load((REPOSITORY / JOBS).read_text())["jobs"]
    for stage in ("first", "second", "third"):
        assert "needs.plan.outputs.minutes" in jobs[stage]["timeout-minutes"]


@pytest.mark.parametrize(
    ("runner", "deadline", "hours"),
    [("self-hosted", "20h", 20), ("github-hosted", "20h", 5.5), ("github-hosted", "5h45m", 5.75)],
)
def test_a_hosted_runner_stops_before_github_stops_it(monkeypatch, runner, deadline, hours):
    monkeypatch.setenv("RUNNER_ENVIRONMENT", runner)
    assert deadline_seconds(deadline) == hours * HOUR


def test_the_plan_warns_of_runners_that_an_older_workflow_cannot_reach(project, monkeypatch):
    def warns(repository):
        monkeypatch.setenv("GITHUB_REPOSITORY", repository)
        return "Run `wheelkiln init --update`" in run_step(project.root, "plan").text

    initialise(project.configure().root, "github", "git+https://github.com/Kiln/wheelkiln@v1")
    commit_all(project.configure('[tool.wheelkiln.ci]\nrunners.cpu = "ours"').root)
    assert warns("team/tiny") and not warns("kiln/tiny")
    initialise(project.root, None, "", update=True)
    assert not warns("team/tiny")


@pytest.mark.parametrize(
    ("runner", "event", "used", "saved"),
    [
        ("github-hosted", "push", ["nvcc", "new"], ["new", "nvcc"]),
        ("github-hosted", "push", ["nvcc"], None),
        ("github-hosted", "pull_request", ["new"], None),
        ("self-hosted", "push", ["new"], None),
    ],
)
def test_the_toolchains_in_use_are_saved_once_one_is_new(
    monkeypatch, tmp_path, runner, event, used, saved
):
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GITHUB_OUTPUT", str(outputs := tmp_path / "outputs"))
    monkeypatch.setenv("RUNNER_ENVIRONMENT", runner)
    github_event(monkeypatch, tmp_path, event)
    cache = Cache()
    for name in ("nvcc", "old"):
        cache.made_once(cache.toolchains / name, lambda _: None)
    for path in cache.toolchains.iterdir():
        os.utime(path, (0, 0))

    with saving_toolchains():
        for name in used:
            cache.made_once(cache.toolchains / name, lambda _: None)

    assert outputs.exists() == bool(saved)
    kept = sorted(folder.name for folder in cache.toolchain_uses())
    assert kept == (saved or sorted({"nvcc", "old", *used}))
