import os
import shutil

import pytest
from indexes import TOKEN, Relay, digests, pypiserver
from pure_release import BACKEND, BUILD_SYSTEM, PublishingProject, PureRelease
from stand_in_github import GITHUB_TOKEN, GitHub
from support import OTHER_PYTHON, PYTHON, commit_all, git, isolated

SETUP_PY = """
from setuptools import Extension, setup
setup(name="tiny", version=open("VERSION").read().strip(), packages=["tiny"],
      ext_modules=[Extension("tiny._C", ["csrc/module.c", "csrc/answer.c"])])
"""
# A wheel for each Python, with no compiler.
TAGGING_BACKEND = "import sys\nTAG = 'cp%d%d-none-any' % sys.version_info[:2]\n" + BACKEND.replace(
    'py3-none-any\\n"', '%s\\n" % TAG.encode()'
).replace("py3-none-any", "{TAG}")


class Release(PublishingProject):
    """A package whose last commit raised its version from 0.9 to 1.0."""

    def create(self, wheel=""):
        """Write a pure package, which builds at once."""
        self.write({"backend.py": TAGGING_BACKEND, "tiny/__init__.py": ""})
        return self.configure(wheel)._commit_versions()

    def create_with_setuptools(self, wheel=""):
        """Write a package with a C extension."""
        self.package("c").write({"setup.py": SETUP_PY, "MANIFEST.in": "include VERSION"})
        return self.configure(wheel)._commit_versions()

    def configure(self, wheel="", top=""):
        has_backend = (self.root / "backend.py").exists()
        return super().configure(f"{wheel}\n{BUILD_SYSTEM}" if has_backend else wheel, top)

    def _commit_versions(self):
        commit_all(self.write({".gitignore": "wheelhouse\n__pycache__\n", "VERSION": "0.9"}).root)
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
        release = Release(folder / "project").create(
            f"matrix.python = {sorted([PYTHON, OTHER_PYTHON])}"
        )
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
    """Two wheels in the wheelhouse. The sdist is left out until a test calls `aim` again."""
    root = shutil.copytree(built, tmp_path / "my project")
    return Release(root).aim(index.url, "sdist = false")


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
