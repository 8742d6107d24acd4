import os
import re
import shutil
import subprocess
from pathlib import Path

import platformdirs
import pytest
from support import REPOSITORY, Project, Server

from benchmarks import stand_in_gpus
from wheelkiln.config.cells import this_platform
from wheelkiln.report.log import Log
from wheelkiln.runtime.cache import Cache
from wheelkiln.runtime.cuda import find_toolkit
from wheelkiln.runtime.host import Host
from wheelkiln.runtime.indexes import read_indexes

# Toolchains and torch stay between sessions; compiled objects never outlive a test.
CACHE = Path(
    os.environ.get("WHEELKILN_TEST_CACHE") or platformdirs.user_cache_dir("wheelkiln-tests")
).resolve()
BASE_IMAGE = os.environ.get("WHEELKILN_TEST_BASE_IMAGE", "wheelkiln-test-base")
OUTSIDE_INFLUENCE = re.compile(
    r"CI|CC|CXX|SOURCE_DATE_EPOCH|FORCE_COLOR|VIRTUAL_ENV|TORCH_CUDA_ARCH_LIST"
    r"|(?:WHEELKILN|GITHUB|GITLAB|CI)_.*"
)


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    for name in list(filter(OUTSIDE_INFLUENCE.fullmatch, os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("WHEELKILN_LOCKS", str(tmp_path / "locks"))
    monkeypatch.setenv("WHEELKILN_CACHE", str(CACHE))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    for section in ("compile", "sources", "environments", "times"):
        shutil.rmtree(CACHE / section, ignore_errors=True)
    return CACHE


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Call it with how many GPUs the machine is to have."""

    def install(count):
        stand_in_gpus.install(tmp_path / "bin", count)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return tmp_path / "bin"

    return install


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


@pytest.fixture(scope="session")
def python_image(builder_image):
    """With a Python of its own, no pip, and a stand-in for its own torch."""
    site = "/usr/local/lib/python3.11/dist-packages"
    dockerfile = f"""
        FROM {builder_image}
        RUN apt-get update && apt-get install --yes --no-install-recommends python3-dev
        RUN mkdir -p {site}/torch {site}/torch-2.5.0+own.dist-info && cd {site} \\
            && echo "__version__ = '2.5.0+own'" | tee torch/version.py > torch/__init__.py \\
            && printf 'Metadata-Version: 2.1\\nName: torch\\nVersion: 2.5.0+own\\n' \\
            > torch-2.5.0+own.dist-info/METADATA
    """
    name = "wheelkiln-test-python"
    build = ["docker", "build", "--network=host", "-t", name, "-"]
    subprocess.run(build, input=dockerfile.encode(), check=True)
    return name
