"""Several torch versions, somebody else's package, nightlies, and static indexes."""

import json
import shutil
import subprocess
import sys
import zipfile

import pypi_simple
import pytest
import uv
from indexes import TOKEN, pypiserver
from pure_release import BACKEND, BUILD_SYSTEM
from support import REPOSITORY, commit_all, git, stand_in_torch, write_files

ACCEPT = 'accept = ["several-variants"]'
TARGETS = """
variant = {{ torch = "2.13" }}
targets.own = {{ repository-url = "{url}", password-env = "OWN", wheels = ["tiny", "theirs"] }}
targets.github = {{ github-release = "v{{version}}", github-repository = "team/ops" }}
"""


@pytest.fixture
def torches(tmp_path, monkeypatch):
    for version in ("2.12.0", "2.13.0", "2.14.1"):
        # A local version wins over the real one.
        stand_in_torch(tmp_path / "torches", f"{version}+standin", None)
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "torches"))
    return tmp_path / "torches"


def metadata(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(n for n in archive.namelist() if n.endswith("METADATA"))).decode()


def versions(names):
    return sorted("-".join(name.removesuffix(".tar.gz").split("-")[:2]) for name in names)


def test_pypi_gets_one_variant_and_named_targets_get_all_and_later_ones(
    fresh, index, github, torches, tmp_path, monkeypatch
):
    files = {"backend.py": BACKEND.replace("tiny", "theirs"), "pyproject.toml": BUILD_SYSTEM}
    write_files(tmp_path / "theirs", files | {"theirs/__init__.py": "", "VERSION": "7"})
    commit_all(tmp_path / "theirs")
    theirs = f'[tool.wheelkiln.wheels.theirs]\nsource = "git+{tmp_path}/theirs"\n'
    monkeypatch.setenv("OWN", TOKEN)
    github.failures_left = 1
    with pypiserver(tmp_path / "own") as url:
        fresh.create(f'matrix.torch = ["2.12.0", "2.13.0"]\n{theirs}')
        fresh.configure(f'matrix.torch = ["2.12.0", "2.13.0"]\n{theirs}', ACCEPT)
        fresh.aim(index.url, TARGETS.format(url=url)).build()
        fresh.publish()
        both = ["tiny-1.0+torch2.12", "tiny-1.0+torch2.13"]
        assert versions(index.files()) == ["tiny-1.0", "tiny-1.0"]
        plain = metadata(next(index.folder.glob("*.whl")))
        assert "Version: 1.0\n" in plain and "Requires-Dist: torch==2.13.*" in plain
        assert versions(p.name for p in (tmp_path / "own").iterdir()) == ["theirs-7", *both]
        assert versions(github.content) == both and len(github.assets) == 2
        [release] = github.releases
        assert (release["tag_name"], release["draft"]) == ("v1.0", False)
        assert release["target_commitish"] == git(fresh.root, "rev-parse", "HEAD")

        fresh.configure(f'matrix.torch = ["2.13.0", "2.14.1"]\n{theirs}', ACCEPT)
        commit_all(fresh.root)
        fresh.aim(index.url, TARGETS.format(url=url))
        # Other bytes for the cells that are published already.
        monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
        fresh.build()
        assert "sent 2 files to own, github" in fresh.publish()
        assert versions(github.content) == [*both, "tiny-1.0+torch2.14"] and len(index.uploads) == 2


def test_a_nightly_has_the_commits_date_and_its_own_name(fresh, index, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_DATE", "2026-03-04T21:06:07-08:00")
    fresh.create().aim(index.url, 'nightly-name = "{name}-nightly"').build("--nightly")
    assert "and not 1.0" in fresh.publish(status=1)
    fresh.publish("--nightly")
    [wheel] = index.folder.iterdir()
    assert wheel.name.startswith("tiny_nightly-1.0.dev20260305050607-cp")
    assert "Name: tiny-nightly\n" in metadata(wheel) and git(fresh.root, "status", "-s") == ""


def test_an_sdist_that_needs_torch_is_built_in_its_cell(fresh, index, torches):
    fresh.create('matrix.torch = ["2.13.0"]').aim(index.url)
    backend = (fresh.root / "backend.py").read_text()
    backend = backend.replace("def read(*names):", "def read(*names):\n    import torch")
    commit_all(fresh.write({"backend.py": backend}).root)
    fresh.build()
    assert "setting that up" in fresh.publish("--force", "--dry-run")
    assert "tiny-1.0.tar.gz" in fresh.bundled


def test_wheelkiln_releases_itself(fresh, github):
    shutil.copytree(REPOSITORY / "src", fresh.root / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, fresh.root)
    commit_all(fresh.root)
    fresh.build("wheelkiln")
    fresh.publish()
    assert sorted(name.rpartition(".")[2] for name in github.content) == ["gz", "whl"]


def test_pip_and_uv_install_from_a_static_index_that_grows(fresh, server, torches, tmp_path):
    def install(installer, variant):
        target, url = tmp_path / f"{installer}{variant}", f"{server.url}/site/{variant}/"
        pip = [sys.executable, "-m", "pip", "--isolated", "install", "--no-cache-dir"]
        if installer == "uv":
            pip = [uv.find_uv_bin(), "pip", "install", "--no-cache", "--python", sys.executable]
        argv = [*pip, "-q", "--target", target, "--index-url", url, "-f", torches, "tiny"]
        subprocess.run(argv, check=True)
        return sorted(path.stem for path in target.glob("*.dist-info"))

    site = server.folder / "site"
    fresh.create('matrix.torch = ["2.13.0"]').build()
    assert "1 of them new" in fresh.invoke("index", "--output", site).stdout
    fresh.forget_wheels()
    fresh.build("--torch", "2.14.1")
    shutil.copytree(fresh.root / "wheelhouse", server.folder / "v1.0")
    fresh.invoke("index", "--output", site, "--base-url", f"{server.url}/v{{version}}")
    for installer in ("pip", "uv"):
        assert install(installer, "torch2.13") == ["tiny-1.0+torch2.13", "torch-2.13.0+standin"]
        assert install(installer, "torch2.14") == ["tiny-1.0+torch2.14", "torch-2.14.1+standin"]
    assert sum(path.endswith(".metadata") for path in server.requests) == 2

    page = json.loads((site / "torch2.13/tiny/index.json").read_text())
    [package] = pypi_simple.ProjectPage.from_json_data(page).packages
    assert package.has_metadata and package.digests["sha256"]
    state = json.loads((site / "wheels.json").read_text())
    assert state["schema"] == 1 and set(state["wheels"][0]) == {
        *("file", "sha256", "size", "url", "metadata_sha256"),
        *("requires_python", "variant", "torch"),
    }

    commit_all(fresh.write({"tiny/__init__.py": "new = True"}).root)
    fresh.build("--torch", "2.14.1")
    assert "with other bytes" in fresh.invoke("index", "--output", site).stderr
    assert json.loads((site / "wheels.json").read_text()) == state
    write_files(tmp_path, {"blog/index.html": "mine"})
    assert fresh.invoke("index", "--output", tmp_path / "blog").returncode == 2
