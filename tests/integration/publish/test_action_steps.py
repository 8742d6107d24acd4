"""The GitHub action's steps, each in its own clone. `test_act.py` runs the YAML around them."""

import json
import shutil

import pytest
from action_runner import run_step
from stand_in_github import GITHUB_TOKEN
from support import commit_all, git, github_event

from wheelkiln.cli.action.logins import registry_logins
from wheelkiln.cli.action.secrets import GivenSecrets
from wheelkiln.config.project import read_project
from wheelkiln.run.pipeline import plan_change
from wheelkiln.runtime.docker_config import config_folder

PAGES = '[tool.wheelkiln.ci]\npages-branch = "gh-pages"\n'


def clone(pure, name, *takes):
    """Return a new checkout that has the named folders of earlier runners, as artifacts."""
    git(pure.root, "clone", "-q", pure.root, root := pure.root.with_name(name))
    for runner, folder, target in takes:
        shutil.copytree(runner / ".wheelkiln" / folder, root / ".wheelkiln" / target)
    return root


def test_a_published_release_goes_out_from_a_job_that_builds_nothing(
    pure, index, github, monkeypatch, tmp_path
):
    monkeypatch.delenv("GITHUB_TOKEN")
    guard = "import os\nassert not os.path.exists({!r})\n".format(str(tmp_path / "release"))
    pure.write({"backend.py": guard + (pure.root / "backend.py").read_text()})
    pure.set_tables(f'targets.github.github-release = "v{{version}}"\n{PAGES}').commit()
    github.add_release(tag_name="v1.0")
    event = {"action": "published", "release": {"tag_name": "v1.0"}}
    github_event(monkeypatch, tmp_path, "release", **event)
    monkeypatch.setenv("GITHUB_REF", "refs/tags/v1.0")

    outputs = run_step(pure.root, "plan").outputs
    given = {"ticket": outputs["ticket"], "job_token": GITHUB_TOKEN}
    [entry] = json.loads(outputs["stages"])[0]["include"]
    run_step(builder := clone(pure, "builder"), "run", entry=json.dumps(entry), **given)
    results = builder, "outgoing", "incoming"
    report = clone(pure, "report", results)
    assert run_step(report, "report", **given).outputs == {"release": "true"}
    assert index.files() == {} and github.assets == []

    release = clone(pure, "release", results)
    assert "sdist of tiny did not arrive" in run_step(release, "release", 1, **given).text
    shutil.copytree(report / ".wheelkiln/sdists", release / ".wheelkiln/sdists")
    assert GITHUB_TOKEN not in run_step(release, "release", **given).text
    assert sorted(index.files()) == ["tiny-1.0-py3-none-any.whl", "tiny-1.0.tar.gz"]
    [listed] = json.loads(git(pure.root, "show", "gh-pages:whl/wheels.json"))["wheels"]
    assert listed["url"] == f"https://github.com/team/ops/releases/download/v1.0/{listed['file']}"
    assert github.requests[-1] == "POST /repos/team/ops/pages/builds"


def test_pages_that_github_refuses_to_build_fail_the_job(pure, github, monkeypatch, tmp_path):
    pure.set_tables(PAGES).commit()
    github.intercept = lambda handler: "/pages/" in handler.path and not handler.reply(404, b"{}")
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/main")
    given = {"inputs": '{"run": "nightly"}', "job_token": GITHUB_TOKEN}
    text = run_step(clone(pure, "runner"), "all", 1, **given).text
    assert "Pages didn't build it" in text and "unbuilt-pages" in text
    assert json.loads(git(pure.root, "show", "gh-pages:badges/nightly.json"))["color"] != "red"


def test_a_failed_nightlys_badges_join_the_site_that_is_there(pure, github, monkeypatch, tmp_path):
    examples = '[tool.wheelkiln.examples]\ngpus = 0\npass-env = ["DATA", "NEW"]'
    script = f'printf %s "$DATA$OTHER$WHEELKILN_SECRETS" | tee "{tmp_path}/seen"; exit 1'
    pure.set_tables(PAGES + examples).examples({"a": script}).commit()
    git(pure.root, "checkout", "-qb", "gh-pages")
    commit_all(pure.write({"index.html": "our site"}).root)
    git(pure.root, "checkout", "-q", "main")
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/main")
    secret = 'a "quoted"\nsecret $HOME'
    secrets = f'DATA={json.dumps(secret)}\nOTHER="not in the table"\n\n'
    given = {"inputs": '{"run": "nightly"}', "job_token": GITHUB_TOKEN, "secrets": secrets}
    assert "the workflow passes no NEW" in run_step(pure.root, "all", 1, **given).text
    assert not (tmp_path / "seen").exists()
    given["secrets"] += 'NEW=""'
    text = run_step(clone(pure, "runner"), "all", 1, **given).text
    assert (tmp_path / "seen").read_text() == secret and "quoted" not in text
    assert json.loads(git(pure.root, "show", "gh-pages:badges/nightly.json"))["color"] == "red"
    assert git(pure.root, "show", "gh-pages:index.html") == "our site"


@pytest.mark.offline
def test_a_secret_that_is_not_json_is_refused_and_not_shown(project):
    text = run_step(project.configure().root, "plan", 2, secrets="DATA=sesame-123").text
    assert "toJSON" in text and "sesame" not in text


@pytest.mark.offline
def test_a_calling_workflows_inputs_reach_the_tags(project, monkeypatch, tmp_path):
    project.configure(
        '[tool.wheelkiln.inputs]\ntag = "a"\n[tool.wheelkiln.images.b]\ntag = "{inputs.tag}"'
    )
    github_event(monkeypatch, tmp_path, "push")
    monkeypatch.setenv("WHEELKILN_INPUTS", '{"run": "", "tag": "mine"}')
    assert [job.tags for job in plan_change(project.root, None, True).jobs if job.tags] == [
        ["b:mine"]
    ]


@pytest.mark.offline
@pytest.mark.parametrize("event", ["push", "pull_request"])
def test_a_jobs_logins_join_the_runners_own_and_do_not_stay(project, monkeypatch, tmp_path, event):
    own = {"auths": {"hub": {"auth": "own"}}, "credsStore": "pass", "currentContext": "remote"}
    project.write({"docker/config.json": json.dumps(own), "docker/contexts/remote": "its address"})
    monkeypatch.setenv("DOCKER_CONFIG", str(project.root / "docker"))
    github_event(monkeypatch, tmp_path, event)
    table = b"""[tool.wheelkiln]
        images.a.repository = "ghcr.io/team/a"
        ci.registries."docker.io" = { username = "team", password-env = "HUB" }"""
    given = GivenSecrets({"HUB": "b", "REGISTRY": "quay.io/team", "REGISTRY_TOKEN": "c"}, "token")
    with registry_logins(read_project(project.root, table).config, given):
        folder = config_folder()
        settings = json.loads((folder / "config.json").read_text())
        assert (folder / "contexts/remote").read_text() == "its address"
    added = ["ghcr.io", "https://index.docker.io/v1/", "quay.io"] if event == "push" else []
    assert list(settings["auths"]) == ["hub", *added] and settings["currentContext"] == "remote"
    assert json.loads((config_folder() / "config.json").read_text()) == own
    assert folder.exists() == (not added)
