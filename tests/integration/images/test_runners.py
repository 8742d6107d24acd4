"""Images as the GitHub action builds them: with a job's logins, and a runner for each platform."""

import json
import os
import shutil

import pytest
from action_runner import run_step
from support import git, github_event

pytestmark = pytest.mark.second_tier

PASSWORD = "only-for-tests"
SPLIT = """
[tool.wheelkiln.ci]
runner-per-platform = true
push-branches = ["try/**"]
registries."REGISTRY" = { username = "team", password-env = "LOGIN" }
[tool.wheelkiln.images]
a = { context = "a", repository = "REGISTRY/a", platforms = ["amd64", "arm64"] }
b = { context = "b", repository = "REGISTRY/b", platforms = ["amd64", "arm64"], base = "a" }
"""
FILES = {"a/Dockerfile": "FROM scratch\nARG TARGETARCH\nCOPY $TARGETARCH /arch\n"}
FILES |= {"b/Dockerfile": "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY Dockerfile /b\n"}
FILES |= {"a/amd64": "amd64", "a/arm64": "arm64"}


def play(images, registry, folder):
    """Plan, run each entry on a new machine, and return each one's output by its shard."""
    outputs, seen = run_step(images.root, "plan").outputs, {}
    for stage in filter(None, json.loads(outputs["stages"])):
        for entry in stage["include"]:
            git(folder, "clone", "-q", images.root, clone := folder / entry["id"])
            for name in filter(None, entry["takes"].strip("{}").split(",")):
                results = folder / name / ".wheelkiln"
                shutil.copytree(
                    results / "outgoing", clone / ".wheelkiln/incoming", dirs_exist_ok=True
                )
            given = {"ticket": outputs["ticket"], "entry": json.dumps(entry)}
            done = run_step(clone, "run", **given, secrets=f"LOGIN={json.dumps(PASSWORD)}")
            assert PASSWORD not in done.text
            logs = "".join(log.read_text() for log in clone.glob(".wheelkiln/logs/**/*.log"))
            built = [arch for arch in ("amd64", "arm64") if f"--platform=linux/{arch}" in logs]
            seen[entry["shard"]] = entry["runner"], built
            registry.forget_local_images()
    return seen


@pytest.mark.exhaustive
def test_a_pull_request_builds_each_platform_once(images, registry, tmp_path, monkeypatch):
    images.describe(registry, SPLIT, FILES)
    github_event(monkeypatch, tmp_path, "pull_request")
    assert play(images, registry, tmp_path) == {
        "linux/arm64": ("ubuntu-24.04-arm", ["arm64"]),
        "": ("ubuntu-latest", ["amd64"]),
    }
    assert registry.get("_catalog").json()["repositories"] == []


def test_two_runners_push_one_list_with_the_jobs_login(
    images, private_registry, tmp_path, monkeypatch
):
    registry = private_registry
    images.describe(registry, SPLIT, FILES)
    git(images.root, "checkout", "-qb", "try/arm")
    images.change({"a/arm64": "edited"})
    github_event(monkeypatch, tmp_path, "push", ref="refs/heads/try/arm")
    assert play(images, registry, tmp_path) == {
        "linux/amd64": ("ubuntu-latest", ["amd64"]),
        "linux/arm64": ("ubuntu-24.04-arm", ["arm64"]),
        "": ("ubuntu-latest", []),
    }
    bases, children = (registry.get(f"{n}/manifests/latest").json()["manifests"] for n in "ab")
    assert [entry["platform"]["architecture"] for entry in children] == ["amd64", "arm64"]
    for base, child in zip(bases, children, strict=True):
        layers = registry.get(f"a/manifests/{base['digest']}").json()["layers"]
        assert registry.get(f"b/manifests/{child['digest']}").json()["layers"][:1] == layers
    assert not os.path.exists(os.environ["DOCKER_CONFIG"] + "/config.json")
