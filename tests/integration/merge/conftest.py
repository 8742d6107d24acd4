import shutil

import pytest
from merged_project import MergedProject, make_torches
from support import isolated


@pytest.fixture(scope="session")
def torches(tmp_path_factory):
    return make_torches(tmp_path_factory.mktemp("torches"))


@pytest.fixture(autouse=True)
def find_torches(cache, torches, monkeypatch):
    monkeypatch.setenv("UV_FIND_LINKS", str(torches))


@pytest.fixture(scope="session")
def built(torches, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    with isolated(folder) as patch:
        patch.setenv("UV_FIND_LINKS", str(torches))
        project = MergedProject(folder / "project").create()
        project.build()
    return project


@pytest.fixture
def merged(built, tmp_path):
    """A project whose wheels for two torch versions are built and merged."""
    return MergedProject(shutil.copytree(built.root, tmp_path / "my project"))
