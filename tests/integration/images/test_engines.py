"""Engines that this machine lacks, as programs that answer like them or relay to Docker."""

import json
import shutil

import pytest
from indexes import TOKEN, pypiserver
from support import commit_all, docker, github_event

from wheelkiln.runtime.buildx import Buildx
from wheelkiln.runtime.engines import Unavailable, find_engine
from wheelkiln.system.log import Log


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Call it with the engine's `info`, and shell for its other commands. It returns their log."""

    def install(info, otherwise="exit 125"):
        program, calls = tmp_path / "docker", tmp_path / "calls"
        lines = ["#!/bin/sh", f"[ $1 = info ] && exec echo '{json.dumps(info)}'"]
        program.write_text("\n".join([*lines, f'echo "$@" >> "{calls}"', otherwise]))
        program.chmod(0o755)
        monkeypatch.setenv("WHEELKILN_ENGINE", str(program))
        return calls

    return install


def podman(version):
    return {"host": {"buildahVersion": "1.33.7"}, "version": {"Version": version}}


@pytest.mark.offline
@pytest.mark.parametrize(
    ("session", "table"),
    [
        ("images", "default = false\n[tool.wheelkiln.images.a]"),
        ("wheels", 'dockerfile = "Dockerfile"\nmatrix.cuda = ["13.0"]'),
    ],
)
def test_what_needs_buildx_is_refused_before_podman_gets_a_command(project, engine, session, table):
    calls = engine(podman("4.9.3"))
    project.package("pure").configure(table, runtime="auto").write({"Dockerfile": "FROM scratch"})
    assert "is Podman, whose buildx" in project.nox(session, succeeds=False)
    assert not calls.exists()


@pytest.mark.offline
def test_containers_need_podman_4_1(engine):
    engine(podman("4.1.0"))
    assert find_engine().is_podman
    engine(podman("3.4.4"))
    with pytest.raises(Unavailable, match=r"Podman 3\.4, and its mounts need 4\.1"):
        find_engine()


@pytest.mark.offline
def test_under_rootless_docker_the_containers_root_is_the_caller(engine):
    engine({"SecurityOptions": ["name=seccomp,profile=builtin"]})
    assert find_engine().user_arguments[0] == "--user"
    engine({"SecurityOptions": ["name=rootless"]})
    assert find_engine().user_arguments == ()


@pytest.mark.offline
@pytest.mark.parametrize(("version", "is_fetched"), [("v0.14.1", True), ("v0.15.0", False)])
def test_a_buildx_without_prefer_index_is_replaced(engine, tmp_path, version, is_fetched):
    engine({}, f"echo github.com/docker/buildx {version} 59582a8")
    fetches = []
    Buildx(lambda log: fetches.append(log) or tmp_path, 1).engine(Log())
    assert bool(fetches) == is_fetched


def test_a_failed_pull_never_silently_gives_a_release(project, engine, monkeypatch, tmp_path):
    engine({}, "echo no space left on device; exit 1")
    monkeypatch.setenv("TWINE_PASSWORD", TOKEN)
    with pypiserver(tmp_path / "index") as url:
        publish = f'[tool.wheelkiln.publish]\nrepository-url = "{url}"\nsdist = false'
        project.package("pure").configure(f'image = "builder"\n{publish}', runtime="auto")
        commit_all(project.write({".gitignore": "__pycache__\nwheelhouse"}).root)
        with monkeypatch.context() as in_ci:
            github_event(in_ci, tmp_path, "push", ref="refs/tags/v1.0")
            output = project.nox("ci", succeeds=False)
        assert "no space left" in output and "CI doesn't fall back" in output
        assert project.wheels == [] and list((tmp_path / "index").iterdir()) == []

        assert "runtime: the host, since the image builder can't be pulled" in project.build()
        assert (
            "built on a host and not in its image"
            in project.invoke("publish", "--force", "--dry-run").stdout
        )


@pytest.mark.second_tier
def test_a_digest_from_the_containerd_store_may_be_in_no_registry(images, registry, engine):
    docker("tag", "wheelkiln-test-shell", base := f"{registry.host}/base:1")
    described = json.loads(docker("image", "inspect", base))
    described[0]["RepoDigests"] = [f"{registry.host}/base@{described[0]['Id']}"]
    (answer := registry.folder / "inspect.json").write_text(json.dumps(described))
    relay = f'case "$*" in "image inspect"*{base}) exec cat "{answer}";; esac\n'
    info = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
    engine(info, f'{relay}exec {shutil.which("docker")} "$@"')
    table = f'[tool.wheelkiln.images.a]\nrepository = "REGISTRY/a"\nbase-image = "{base}"'
    images.describe(
        registry, table, {"Dockerfile": "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY . /a\n"}
    )
    images.nox("images")
    assert images.built == ["a"] and not images.jobs[0].get("pins")
