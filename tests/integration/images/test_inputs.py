"""An image is built from its inputs, and leaves only through the gate."""

import pytest
from pure_release import BACKEND, BUILD_SYSTEM
from support import docker, git

pytestmark = pytest.mark.second_tier

TABLE = """
    [tool.wheelkiln.images.a]
    context = "app"
    base-image = "wheelkiln-test-shell"
    repository = "REGISTRY/a"
"""
DOCKERFILE = {"app/Dockerfile": "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY . /app\n"}


def shell_in(registry, command):
    return docker("run", "--rm", "--network=none", f"{registry.host}/a", "sh", "-c", command)


def test_it_holds_its_inputs_and_is_pushed_only_from_a_commit(images, registry):
    images.write({"app/prompt.md": "old", "app/.gitignore": ".env", "app/.env": "KEY=1"})
    images.describe(registry, TABLE, DOCKERFILE)
    images.nox("images", "--all")
    assert shell_in(registry, "cat /app/prompt.md; test ! -e /app/.env") == "old"

    git(images.root, "update-index", "--assume-unchanged", "app/prompt.md")
    images.write({"app/prompt.md": "new"})
    output = images.nox("images", "a", "--push", succeeds=False)
    assert (
        "app/prompt.md is not committed" in output
        and registry.get("a/tags/list").status_code == 404
    )

    git(images.root, "update-index", "--no-assume-unchanged", "app/prompt.md")
    images.change({})
    images.nox("images")
    assert images.jobs[0]["reason"] == "app/prompt.md changed"
    assert shell_in(registry, "cat /app/prompt.md") == "new"


def test_a_build_that_needs_more_than_its_paths_says_so(images, registry):
    files = {"app/Dockerfile": "FROM scratch\nCOPY model.py /\n", "app/model.py": ""}
    images.describe(registry, TABLE + "paths = []", files)
    assert "It mentions app/model.py, which it can't read" in images.nox(
        "images", "a", succeeds=False
    )


def test_its_tests_script_is_refused_with_crlf(images, registry):
    images.write({"app/check.sh": b"set -e\r\nfalse\r\necho done\r\n"})
    images.describe(registry, TABLE + 'test.command = "sh /app/check.sh"', DOCKERFILE)
    assert "Windows line endings" in images.nox("images", "a", "--push", succeeds=False)
    assert registry.tags("a") == []


def test_a_wheel_leaves_in_an_image_only_after_its_tests(images, registry):
    images.write({"backend.py": BACKEND, "tiny/__init__.py": "", "VERSION": "1.0"})
    tests = '[tool.wheelkiln.tests]\ncommand = "true"\nwheels = ["tiny"]\n'
    images.describe(registry, f'{TABLE}wheel = "tiny"\n{tests}{BUILD_SYSTEM}', DOCKERFILE)
    assert "they have not run" in images.nox("images", "a", "--push", succeeds=False)
    images.nox("ci", "--all", "--push")
    assert registry.tags("a") == ["latest"]
