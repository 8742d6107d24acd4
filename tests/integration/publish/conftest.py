import os
import shutil
import subprocess
import sys

import pytest
from indexes import TOKEN, Relay, digests, pypiserver
from pure_release import PureRelease
from stand_in_github import GITHUB_TOKEN, GitHub
from support import Project, commit_all, git, isolated

SETUP_PY = """
from setuptools import Extension, setup
setup(name="tiny", version=open("VERSION").read().strip(), packages=["tiny"],
      ext_modules=[Extension("tiny._C", ["csrc/module.c", "csrc/answer.c"])])
"""
FOUR_PYTHONS = 'matrix = { python = ["3.11", "3.12", "3.13", "3.14"] }'


class Release(Project):
    """A package whose last commit raised its version from 0.9 to 1.0."""

    def create(self, wheel):
        self.package("c").configure(wheel)
        self.write({"setup.py": SETUP_PY, "MANIFEST.in": "include VERSION", "VERSION": "0.9"})
        commit_all(self.write({".gitignore": "wheelhouse\n__pycache__\n"}).root)
        commit_all(self.write({"VERSION": "1.0\n"}).root)
        return self

    def aim(self, url, more=""):
        """Amend the commit to name this test's own server. Its wheels need no new build."""
        text = (self.root / "pyproject.toml").read_text().partition("\n[tool.wheelkiln.publish]")[0]
        table = f'version-file = "VERSION"\nrepository-url = "{url}"\n{more}\n'
        (self.root / "pyproject.toml").write_text(f"{text}\n[tool.wheelkiln.publish]\n{table}")
        before = git(self.root, "rev-parse", "HEAD")
        git(self.root, "commit", "-q", "--amend", "--no-edit", "--allow-empty", "pyproject.toml")
        manifest = self.root / "wheelhouse/manifest.json"
        if manifest.exists():
            after = git(self.root, "rev-parse", "HEAD")
            manifest.write_text(manifest.read_text().replace(before, after))
        return self

    def publish(self, *arguments, status=0):
        done = self.invoke("publish", *arguments)
        output = done.stdout + done.stderr
        assert done.returncode == status and "a bug in" not in output, output
        return output

    def start_publishing(self):
        argv = [sys.executable, "-m", "invoke", "publish"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(argv, cwd=self.root, **quiet)

    @property
    def bundle(self):
        return next(self.root.glob(".wheelkiln/releases/[0-9]*"))

    @property
    def bundled(self):
        return digests(self.bundle.glob("tiny-*[lz]"))


@pytest.fixture(autouse=True)
def credentials(cache, monkeypatch):
    monkeypatch.setenv("TWINE_PASSWORD", TOKEN)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    with isolated(folder):
        release = Release(folder / "project").create(FOUR_PYTHONS)
        release.build()
    return release.root


@pytest.fixture(scope="session")
def real_index(tmp_path_factory):
    folder = tmp_path_factory.mktemp("index") / "packages"
    with pypiserver(folder) as url:
        yield url, folder


@pytest.fixture
def index(real_index):
    url, folder = real_index
    for name in os.listdir(folder):
        (folder / name).unlink()
    with Relay(url) as relay:
        relay.folder = folder
        relay.files = lambda: digests(folder.iterdir())
        yield relay


@pytest.fixture
def release(built, index, tmp_path):
    """Four wheels in the wheelhouse, which with the sdist make five files."""
    root = shutil.copytree(built, tmp_path / "my project")
    return Release(root).aim(index.url)


@pytest.fixture
def github(monkeypatch):
    with GitHub() as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", GITHUB_TOKEN)
        monkeypatch.setenv("GITHUB_REPOSITORY", "team/ops")
        yield server


@pytest.fixture
def pure(index, tmp_path):
    """A pure-Python package at 1.0, whose commits are pushed to a CI that the test plays."""
    return PureRelease(tmp_path / "my project", index.url)


@pytest.fixture
def fresh(tmp_path):
    return Release(tmp_path / "my project")
