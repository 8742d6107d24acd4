import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from real_gpu import use_the_gpu
from sample_wheels import Steps
from support import CACHE, REPOSITORY, STARTED_RUNS, Project, Server, isolated

from benchmarks import stand_in_gpus
from wheelkiln.accelerators.cuda.toolkit import find_toolkit
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.launcher.locks import Lock
from wheelkiln.launcher.machine import Machine
from wheelkiln.model.cell import this_platform
from wheelkiln.runtime.host import Host
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

BASE_IMAGE = os.environ.get("WHEELKILN_TEST_BASE_IMAGE", "wheelkiln-test-base")
# Tests here are offline, unless they are marked `downloads` or use a downloading fixture.
OFFLINE = (
    "unit",
    "golden/test_golden_files.py",
    "golden/test_golden_plans.py",
    "integration/init",
    "integration/launcher",
    "integration/ports",
    "integration/scripts/test_examples.py",
    "integration/scripts/test_gpus.py",
    "integration/upgrade/test_upgrade.py",
)
DOWNLOADING_FIXTURES = {"toolkit_for", "base_image"}


def is_under(item, *paths):
    return any(item.path.is_relative_to(Path(__file__).parent / path) for path in paths)


def is_offline(item):
    if item.get_closest_marker("downloads") or DOWNLOADING_FIXTURES & set(item.fixturenames):
        return False
    return is_under(item, *OFFLINE) or item.get_closest_marker("offline") is not None


def download_time_limit(item):
    """Return the seconds that a test may take with an empty cache on two busy cores."""
    if item.get_closest_marker("torch") or item.get_closest_marker("exhaustive"):
        return 30 * 60
    return 15 * 60


def is_second_tier(item):
    """Return whether a test needs real torch, Docker, Slurm or act."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    needs_docker = "base_image" in item.fixturenames or parameters.get("runtime") == "container"
    return needs_docker or any(map(item.get_closest_marker, ("second_tier", "torch")))


def is_chosen(item, config):
    if config.getoption("exhaustive"):
        return True
    if item.get_closest_marker("exhaustive"):
        return False
    return config.getoption("both_tiers") or not item.get_closest_marker("second_tier")


def pytest_report_header(config):
    if not (config.getoption("both_tiers") or config.getoption("exhaustive")):
        return "not run: tests that need real torch, Docker, Slurm or act; --both-tiers adds them"
    return None


def pytest_addoption(parser):
    parser.addoption("--both-tiers", action="store_true", help="also run torch, Docker, Slurm, act")
    parser.addoption("--exhaustive", action="store_true", help="also run what takes long")


def pytest_xdist_auto_num_workers():
    # One more than there are cores, since tests also wait for servers and for the index.
    return Machine().cores() + 1


def pytest_configure():
    # A script's background job starts with SIGINT ignored. Children would inherit that, and tests
    # could not interrupt them. They don't inherit a handler, so one that does nothing takes over.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark each test, give those that download more time, and keep those that were asked for."""
    for item in items:
        if is_offline(item):
            item.add_marker(pytest.mark.offline)
        else:
            item.add_marker(pytest.mark.timeout(download_time_limit(item)))
        if is_second_tier(item):
            item.add_marker(pytest.mark.second_tier)

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item, config)])
    items[:] = [item for item in items if is_chosen(item, config)]


@pytest.fixture(autouse=True)
def cache(tmp_path):
    with isolated(tmp_path):
        yield Path(os.environ["WHEELKILN_CACHE"])


@pytest.fixture(autouse=True)
def stop_leftover_runs(cache):
    """Stop each nox that a failed or timed-out test left running, so it frees the cache."""
    yield
    while STARTED_RUNS:
        run = STARTED_RUNS.pop()
        run.terminate()
        try:
            run.wait(30)
        except subprocess.TimeoutExpired:
            run.kill()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture
def steps():
    return Steps()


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
def real_gpu(cache, monkeypatch):
    use_the_gpu(monkeypatch)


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
def base_image():
    inspect = ["docker", "image", "inspect", BASE_IMAGE]
    if not shutil.which("docker") or subprocess.run(inspect, capture_output=True).returncode:
        pytest.skip(f"needs Docker and the image {BASE_IMAGE}; .ci/run makes it")
    return BASE_IMAGE


@pytest.fixture(scope="session")
def builder_image(base_image):
    name = "wheelkiln-test-builder"
    build = ["docker", "build", "--network=host", f"--build-arg=BASE_IMAGE={base_image}"]
    with Lock(str(CACHE / f"{name}.lock")):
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
    with Lock(str(CACHE / f"{name}.lock")):
        subprocess.run(build, input=dockerfile.encode(), check=True)
    return name
