"""Holds the cases that our readers are tested on against the backends themselves."""

import os
import shutil
import subprocess
import sys

import pytest
import uv
from packaging.version import Version
from support import commit_all, git, write_files
from version_cases import IN_FILES, IN_TAGS

pytestmark = pytest.mark.exhaustive

PACKAGES = """
    build setuptools setuptools-scm hatchling hatch-vcs flit-core pdm-backend poetry-core
    poetry-dynamic-versioning scikit-build-core meson-python ninja maturin
"""
PRINT_VERSION = """
import build, importlib.metadata as m, pathlib, tempfile
with tempfile.TemporaryDirectory() as out:
    print(m.PathDistribution(pathlib.Path(build.ProjectBuilder(".").metadata_path(out))).version)
"""


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backends")
    subprocess.run([uv.find_uv_bin(), "venv", "-q", "-p", sys.executable, folder], check=True)
    install = [uv.find_uv_bin(), "pip", "install", "-q", "-p", folder, *PACKAGES.split()]
    subprocess.run(install, check=True)
    return folder / "bin"


@pytest.mark.parametrize("case", [*IN_FILES, *IN_TAGS])
def test_the_backend_builds_the_version_that_the_case_claims(case, backends, tmp_path, monkeypatch):
    if "maturin" in case and not shutil.which("cargo"):
        pytest.skip("maturin needs cargo")
    monkeypatch.setenv("PATH", str(backends), prepend=os.pathsep)
    write_files(root := tmp_path / "dm", (IN_FILES | IN_TAGS)[case])
    commit_all(root)
    git(root, "tag", "v7.7")
    output = subprocess.check_output([backends / "python", "-Ic", PRINT_VERSION], cwd=root)
    assert Version(output.split()[-1].decode()) == Version("7.7" if case in IN_TAGS else "1.2")
