import os
import shutil
import subprocess
import sys

import uv
from support import REPOSITORY, commit_all

from wheelkiln.indexes.settings import read_indexes


def test_wheelkiln_works_when_installed_from_git(project, tmp_path, cache):
    """The tutorial's test installs it from a wheel."""

    def run_uv(*arguments):
        env = {
            **read_indexes().env(),
            "UV_CACHE_DIR": cache / "packages/uv",
            "PATH": os.environ["PATH"],
        }
        subprocess.run([uv.find_uv_bin(), "-q", *arguments], check=True, cwd=tmp_path, env=env)

    copy = tmp_path / "copy"
    shutil.copytree(REPOSITORY / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, copy)
    commit_all(copy)
    requirement = f"git+file://{copy}"
    run_uv("venv", "--python", sys.executable, "env")
    run_uv("pip", "install", "--python", "env", requirement)
    shutil.rmtree(copy)

    project.package("c").configure()
    subprocess.run([tmp_path / "env/bin/nox", "-s", "wheels"], cwd=project.root, check=True)
    assert project.manifest[0]["checks"]["import"] == "passed"
