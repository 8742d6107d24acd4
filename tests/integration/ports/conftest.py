"""A port on small sources, with all that its workflow talks to."""

import base64
import html
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import tomlkit
from act import INDEX_URL, offline_github
from registries import PASSWORD, running_registry, shell_archive
from support import REPOSITORY, Project, commit_all, docker, from_conda_forge, write_files

from benchmarks import stand_in_gpus

SOURCES = Path(__file__).with_name("sources")
# The engine refuses `--gpus` on a machine that has none.
DOCKER_WITHOUT_GPUS = """\
#!/bin/bash
while [ $# -gt 0 ]; do
  if [ "$1" = --gpus ]; then shift; else kept+=("$1"); fi
  shift
done
exec {docker} "${{kept[@]}}"
"""


class Port(Project):
    """A copy of a port, whose table names servers on loopback and gives containers no network."""

    def __init__(self, name, sources, github, registry, base_image):
        self.root = github.folder.with_name(name)
        self.name, self.github, self.registry = name, github, registry
        self._base_image = base_image
        self._buildx = from_conda_forge("buildx", github.folder, "docker-buildx >=0.15")
        shutil.copytree(REPOSITORY / "examples/ports" / name, self.root)
        shutil.copytree(SOURCES / sources, self.root, dirs_exist_ok=True)
        (self.root / "test_ci.sh").unlink()

        text = (self.root / "pyproject.toml").read_text()
        for host in ("registry.example.com/", "ghcr.io/"):
            text = text.replace(host, f"{registry.host}/")
        self._document = tomlkit.parse(text.replace("registry.example.com", registry.host))
        self.table = self._document["tool"]["wheelkiln"]
        self.table["container-args"] = ["--network=none"]
        for image in self.table.get("images", {}).values():
            if "given" not in image:
                image["network"] = "none"
        if "publish" in self.table:
            self.table["publish"]["repository-url"] = INDEX_URL

        plug_ins = github.folder / "docker/cli-plugins"
        plug_ins.mkdir(parents=True)
        (plug_ins / "docker-buildx").symlink_to(self._buildx / "docker-buildx")
        github.env |= {"DOCKER_CONFIG": plug_ins.parent, "STAND_IN_KEEPS_DISK": "1"}
        github.env["WHEELKILN_LOCKS"] = os.environ["WHEELKILN_LOCKS"]
        github.host(f"team/{name}", self.root)

    def give_gpus(self, count):
        stand_in_gpus.install(folder := self.github.folder / "gpus", count)
        write_files(folder, {"docker": DOCKER_WITHOUT_GPUS.format(docker=shutil.which("docker"))})
        (folder / "docker").chmod(0o755)
        self.github.env["PATH"] = f"{folder}:{self.github.env['PATH']}"

    def push_base(self, name, files, platforms=("amd64",)):
        """Put another's image into the registry: a shell, and `files`. Return its reference."""
        context, reference = self.github.folder / "base", f"{self.registry.host}/{name}"
        shutil.rmtree(context, ignore_errors=True)
        dockerfile = "FROM scratch\nADD shell.tar /\nCOPY --chmod=755 files /\n"
        write_files(
            context, {"Dockerfile": dockerfile, "shell.tar": shell_archive(self._base_image)}
        )
        # Another test's image must not pass for this one's.
        write_files(context / "files", {**files, "unique": os.urandom(4).hex()})
        buildx, tags = self._buildx / "docker-buildx", [f"{reference}-{p}" for p in platforms]
        for platform, tag in zip(platforms, tags, strict=True):
            options = ["--quiet", "--load", f"--platform=linux/{platform}", f"--tag={tag}"]
            subprocess.run([buildx, "build", *options, context], check=True)
            docker("push", tag)
        subprocess.run([buildx, "imagetools", "create", f"--tag={reference}", *tags], check=True)
        return reference

    def adopt(self):
        """Point the port's workflow at this wheelkiln, as docs/ports.md says, and commit."""
        self.write({"pyproject.toml": tomlkit.dumps(self._document)})
        done = self.invoke("init", "--update", "--source", self.github.host_wheelkiln())
        assert done.returncode == 0 and ".new" not in done.output, done.output
        return commit_all(self.root)

    def edit(self, name):
        with (self.root / name).open("a") as file:
            file.write("# edited\n")
        return commit_all(self.root)

    def run(self, event, payload, **secrets):
        """Run the workflow on an engine that has none of the registry's images. It must pass."""
        self.registry.forget_local_images()
        run = self.github.run(self.root, event, payload, secrets, name=f"team/{self.name}")
        assert {result for own in run.results.values() for result in own} == {"success"}
        return run

    def log_of(self, job):
        return (self.github.results / job["log"]).read_text()

    def summary(self):
        return html.unescape((self.github.results / ".wheelkiln/summary.md").read_text())

    def in_image(self, name, *argv):
        """Return what a command prints in an image of the registry."""
        reference = f"{self.registry.host}/{name}"
        # With settings of its own, since a runner must get its login from the workflow.
        settings = self.github.folder / "logged-in"
        login = base64.b64encode(f"team:{PASSWORD}".encode()).decode()
        logins = {"auths": {self.registry.host: {"auth": login}}}
        write_files(settings, {"config.json": json.dumps(logins)})
        options = ["--rm", "--quiet", "--network=none"]
        return docker(f"--config={settings}", "run", *options, reference, *argv)


@pytest.fixture
def port_of(tmp_path, base_image, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    with ExitStack() as stack:

        def set_up(name, sources="", *, has_login=False):
            github = stack.enter_context(offline_github(tmp_path / "github"))
            github.install_pins_ahead()
            login = ("team", PASSWORD) if has_login else None
            registry = stack.enter_context(running_registry(tmp_path / "registry", login))
            # The engine is outside the runners' network. Each side has a server for the one store.
            argv = [shutil.which("docker-registry"), "serve", registry.folder / "config.yml"]
            github.serve(argv, registry.host.rpartition(":")[2])
            return Port(name, sources or name, github, registry, base_image)

        yield set_up
