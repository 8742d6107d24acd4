import base64
import json
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import requests
from support import Project, commit_all, docker, free_port, listening, write_files

ACCEPT = ", ".join(
    [
        "application/vnd.docker.distribution.manifest.v2+json",
        "application/vnd.docker.distribution.manifest.list.v2+json",
        "application/vnd.oci.image.index.v1+json",
    ]
)
PASSWORD = "only-for-tests"
# The registry takes only bcrypt: `htpasswd -nbB team only-for-tests`.
HTPASSWD = "team:$2y$04$/QxqkYPQPsL7wahs8lYUOeFVpdn9m23bnq5HHqK35MefoE0v.8wJq\n"


class Registry:
    def __init__(self, url, auth=None):
        self.url, self.host, self.auth = url, url.removeprefix("http://"), auth

    def get(self, path):
        return requests.get(f"{self.url}/v2/{path}", headers={"Accept": ACCEPT}, auth=self.auth)

    def digest(self, name, tag):
        return self.get(f"{name}/manifests/{tag}").headers.get("Docker-Content-Digest")

    def tags(self, name):
        listed = self.get(f"{name}/tags/list").json().get("tags") or []
        return sorted(tag for tag in listed if not tag.startswith("wheelkiln-"))

    def forget_local_images(self):
        listed = docker("images", "--format", "{{.Repository}} {{.ID}}").splitlines()
        ids = {line.split()[1] for line in listed if line.startswith(f"{self.host}/")}
        for _ in ids:
            subprocess.run(["docker", "rmi", "--force", *ids], capture_output=True)
            if not ids & set(docker("images", "-q").split()):
                break


@contextmanager
def running_registry(folder, auth=None):
    if not shutil.which("docker-registry"):
        pytest.skip("needs docker-registry; .ci/run installs it")
    port = free_port()
    config = {"version": "0.1", "http": {"addr": f"127.0.0.1:{port}"}}
    config["storage"] = {"filesystem": {"rootdirectory": str(folder / "store")}}
    folder.mkdir()
    if auth:
        write_files(folder, {"passwords": HTPASSWD})
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "passwords")}}
    write_files(folder, {"config.yml": json.dumps(config)})
    with listening(["docker-registry", "serve", folder / "config.yml"], port) as url:
        registry = Registry(url, auth)
        registry.folder = folder
        try:
            yield registry
        finally:
            registry.forget_local_images()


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
    script = 'p="/bin/sh /bin/cat /bin/grep"; '
    script += 'tar -chf - $p $(ldd $p | grep -o "/[^ :]*\\.so[^ ]*" | sort -u)'
    archive = subprocess.run(
        ["docker", "run", "--rm", "--network=none", base_image, "sh", "-c", script],
        check=True,
        capture_output=True,
    )
    subprocess.run(["docker", "import", "-", name], input=archive.stdout, check=True)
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
