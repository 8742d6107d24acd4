"""A real registry on loopback, and the files of an image that takes no time to push."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import requests
from support import docker, free_port, listening, write_files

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


def shell_archive(base_image):
    """Return a tar file with a shell and little else."""
    script = 'p="/bin/sh /bin/cat /bin/grep"; '
    script += 'tar -chf - $p $(ldd $p | grep -o "/[^ :]*\\.so[^ ]*" | sort -u)'
    argv = ["docker", "run", "--rm", "--network=none", base_image, "sh", "-c", script]
    return subprocess.run(argv, check=True, capture_output=True).stdout
