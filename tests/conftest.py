import os
import shutil
import subprocess
from pathlib import Path

import platformdirs
import pytest
from support import REPOSITORY, Project, Server

from wheelkiln.report.log import Log
from wheelkiln.runtime.cache import Cache
from wheelkiln.runtime.cuda import find_toolkit
from wheelkiln.runtime.host import Host
from wheelkiln.runtime.indexes import read_indexes
from wheelkiln.wheels.cells import this_platform

# Toolchains and torch stay between sessions; compiled objects never outlive a test.
CACHE = Path(
    os.environ.get("WHEELKILN_TEST_CACHE") or platformdirs.user_cache_dir("wheelkiln-tests")
).resolve()
BASE_IMAGE = os.environ.get("WHEELKILN_TEST_BASE_IMAGE", "wheelkiln-test-base")
OUTSIDE_INFLUENCE = ("CI", "CC", "CXX", "GITHUB_EVENT_NAME", "SOURCE_DATE_EPOCH", "FORCE_COLOR")


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    for name in [*OUTSIDE_INFLUENCE, *(n for n in os.environ if n.startswith("WHEELKILN_"))]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WHEELKILN_CACHE", str(CACHE))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    for section in ("compile", "sources"):
        shutil.rmtree(CACHE / section, ignore_errors=True)
    return CACHE


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "served") as running:
        yield running


@pytest.fixture(scope="session")
def toolkit_for(tmp_path_factory):
    def fetch(cuda):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("WHEELKILN_CACHE", str(CACHE))
            work = tmp_path_factory.mktemp("toolkit")
            host = Host(Cache(), read_indexes(), Log(), work, this_platform())
            return find_toolkit(host, cuda, {})

    return fetch


@pytest.fixture(scope="session")
def toolkit(toolkit_for):
    return toolkit_for("13.0")


@pytest.fixture(scope="session")
def builder_image():
    inspect = ["docker", "image", "inspect", BASE_IMAGE]
    if not shutil.which("docker") or subprocess.run(inspect, capture_output=True).returncode:
        pytest.skip(f"needs Docker and the image {BASE_IMAGE}; .ci/run makes it")
    name = "wheelkiln-test-builder"
    build = ["docker", "build", "--network=host", f"--build-arg=BASE_IMAGE={BASE_IMAGE}"]
    subprocess.run([*build, "-t", name, REPOSITORY / "docker/builder"], check=True)
    return name
