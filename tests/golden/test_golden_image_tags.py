"""An image's `wheelkiln-HASH` tag stays the same, or users' registries would be rebuilt."""

import shutil
import subprocess

import pytest
from golden import DATA, field_types, new_project, read_json
from support import commit_all, docker

REPOSITORIES = ("wheelkiln-golden-base", "wheelkiln-golden-child")
FILES = {
    "pyproject.toml": """
        [tool.wheelkiln.images.base]
        context = "base"
        repository = "wheelkiln-golden-base"
        matrix.flavour = ["plain", "spiced"]
        tag = "{flavour}"
        build-args = { FLAVOUR = "{flavour}", COMMIT = "{commit}" }
        labels.team = "kernels"

        [tool.wheelkiln.images.child]
        context = "child"
        repository = "wheelkiln-golden-child"
        base = "base"
        target = "final"
        tag = "{base.tag}"
    """,
    "base/Dockerfile": "FROM scratch\nARG FLAVOUR\nARG COMMIT\nENV FLAVOUR=$FLAVOUR\nCOPY a /\n",
    "base/a": "a\n",
    "child/Dockerfile": "ARG BASE_IMAGE\nFROM $BASE_IMAGE AS final\nCOPY b /\n",
    "child/b": "b\n",
}


def local_tags():
    listing = ["images", "--format", "{{.Repository}}:{{.Tag}}"]
    tags = [tag for name in REPOSITORIES for tag in docker(*listing, name).split()]
    return sorted(tag for tag in tags if not tag.endswith("<none>"))


def remove_images():
    for tag in reversed(local_tags()):
        docker("rmi", tag)


@pytest.fixture
def engine():
    info = ["docker", "info"]
    if not shutil.which("docker") or subprocess.run(info, capture_output=True).returncode:
        pytest.skip("needs Docker")
    remove_images()
    yield
    remove_images()


@pytest.mark.second_tier
def test_reuse_tags_and_the_reports_image_fields(engine, tmp_path):
    project = new_project(tmp_path, FILES)
    commit_all(project.root)
    project.nox("images", "--all")
    assert local_tags() == (DATA / "image-tags.txt").read_text().split()
    report = read_json(project.root / ".wheelkiln/report.json")
    assert field_types(report) == field_types(read_json(DATA / "reports/images.json"))
