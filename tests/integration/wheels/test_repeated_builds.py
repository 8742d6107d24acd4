"""The manifest records a build's requirements, and two keys hold a later build to them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from indexes import Loopback
from small_backend import backend_files
from support import REPOSITORY, commit_all, make_wheel

pytestmark = pytest.mark.offline

# One for each way into the build's environment.
PACKAGES = ("asked", "declared", "dependency", "ninja")
LAST_YEARS = [*(f"{name}==1" for name in PACKAGES), "torch==2.14.1"]
TORCH = {
    "torch/__init__.py": "def compiled_with_cxx11_abi(): return True",
    "torch/version.py": "cuda = None",
}


class DatedIndex(Loopback):
    """An index that gives upload times: https://peps.python.org/pep-0700/"""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.times = {}

    def release(self, version, time):
        for name in PACKAGES:
            self.times[make_wheel(self.folder, name, version, {f"{name}.py": ""}).name] = time

    def answer(self, handler, body):
        name = handler.path.strip("/")
        if name in self.times:
            return handler.reply(200, (self.folder / name).read_bytes())
        files = []
        for file, time in self.times.items():
            if file.startswith(f"{name}-"):
                dated = {"upload-time": time} if time else {}
                files.append({"filename": file, "url": f"/{file}", "hashes": {}, **dated})
        page = json.dumps({"meta": {"api-version": "1.1"}, "name": name, "files": files})
        headers = {
            "Content-Type": "application/vnd.pypi.simple.v1+json",
            "Cache-Control": "no-store",
        }
        return handler.reply(200, page.encode(), headers)


@pytest.fixture
def index(tmp_path, monkeypatch):
    with DatedIndex(tmp_path / "index") as index:
        torch = make_wheel(index.folder, "torch", "2.14.1", TORCH, ["dependency"])
        index.times[torch.name] = "2025-01-01T00:00:00Z"
        index.release("1", "2025-03-01T23:00:00Z")
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        yield index


def configure(project, keys=""):
    table = f"""
        [tool.wheelkiln]
        runtime = "host"
        [tool.wheelkiln.wheels.tiny]
        matrix.torch = ["2.14.1"]
        paths = ["backend.py", "tiny/**"]
        {keys}
    """
    return project.write(backend_files(table=table, requires=["declared"], asks_for=["asked"]))


def run_the_manuals_command(project):
    manual = (REPOSITORY / "docs/configuration.md").read_text()
    [command] = re.findall(r"```sh\n(python - .*?)```", manual, re.DOTALL)
    command = command.replace("tiny-1.0-py3-none-any.whl", project.manifest[0]["file"])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", command], cwd=project.root, env={"PATH": path}, check=True)


def test_last_years_manifest_gives_last_years_requirements(project, index):
    configure(project).build()
    assert project.manifest[0]["build_requirements"] == LAST_YEARS
    run_the_manuals_command(project)

    index.release("2", "2026-03-01T00:00:00Z")
    configure(project, 'build-constraints = "constraints.txt"')
    commit_all(project.write({".gitignore": "wheelhouse\n__pycache__"}).root)
    project.build()
    [constrained] = project.manifest
    assert constrained["build_requirements"] == LAST_YEARS and not constrained.get("departures")

    project.write({"constraints.txt": "ninja<2\n"})
    plan = project.invoke("plan", "--base", "HEAD").stdout
    assert "constraints.txt" in plan
    project.build()
    [loosened] = project.manifest
    assert {"asked==2", "dependency==2", "ninja==1"} < set(loosened["build_requirements"])
    assert "constraints.txt were not committed" in loosened["departures"][0]
    assert loosened["settings"] != constrained["settings"]


def test_a_date_means_the_same_everywhere_and_lets_no_undated_file_in(
    project, index, tmp_path, monkeypatch
):
    index.release("2", "2025-03-02T01:00:00Z")
    make_wheel(tmp_path / "links", "declared", "3", {"declared.py": ""})
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path / "links"))
    monkeypatch.setenv("TZ", "America/Los_Angeles")
    configure(project, 'exclude-newer = "2025-03-01"').build()
    assert project.manifest[0]["build_requirements"] == LAST_YEARS


def test_a_date_that_the_index_cant_honour_is_an_error(project, index):
    index.release("1", None)
    output = configure(project, 'exclude-newer = "2025-03-01"').fail()
    assert "Where the index gives no upload times" in output and not project.wheels
