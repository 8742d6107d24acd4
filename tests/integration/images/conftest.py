import base64
import json
import os
import subprocess

import pytest
from registries import PASSWORD, running_registry, shell_archive
from support import Project, commit_all, docker, write_files


@pytest.fixture
def registry(tmp_path, shell_image):
    with running_registry(tmp_path / "registry") as running:
        yield running


@pytest.fixture
def private_registry(tmp_path, shell_image, monkeypatch):
    def log_in():
        login = base64.b64encode(f"team:{PASSWORD}".encode()).decode()
        config = {"auths": {running.host: {"auth": login}}}
        write_files(tmp_path, {"docker/config.json": json.dumps(config)})

    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    with running_registry(tmp_path / "private", ("team", PASSWORD)) as running:
        running.log_in = log_in
        yield running


@pytest.fixture
def shell_image(base_image):
    """A shell and little else, so that pushing and pulling it takes no time."""
    name = "wheelkiln-test-shell"
    # Checked for each test: `forget_local_images` removes this image if a test tagged it for
    # its registry.
    if docker("images", "--quiet", name):
        return name
    subprocess.run(["docker", "import", "-", name], input=shell_archive(base_image), check=True)
    return name


class Images(Project):
    def describe(self, registry, tables, files=None):
        """`REGISTRY` in the tables is that registry's host."""
        self.configure("default = false\n" + tables.replace("REGISTRY", registry.host))
        # Another test's image must not pass for this one's.
        unique = f"# {os.urandom(4).hex()}\n"
        self.write({name: text + unique for name, text in (files or {}).items()})
        return commit_all(self.write({".gitignore": "__pycache__\n"}).root)

    def change(self, files):
        return commit_all(self.write(files).root)

    @property
    def built(self):
        return sorted(
            j["name"] for j in self.jobs if j["kind"] == "image" and j["status"] == "passed"
        )


@pytest.fixture
def images(tmp_path):
    return Images(tmp_path / "my project")
