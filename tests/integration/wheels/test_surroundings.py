"""Builds that use files above their package, git's state, and patches."""

import shutil
import tarfile
import textwrap
import zipfile

import pytest
from pure_release import BACKEND, BUILD_SYSTEM
from support import MODULE_C, Project, commit_all, git, write_files

ABOVE = """
    from setuptools import Extension, setup
    setup(name="tiny", version="1.0", packages=["tiny"], description=open("../README.md").read(),
          ext_modules=[Extension("tiny._C", ["../csrc/ext.c"])])
"""
SCM = """
    [build-system]
    requires = ["setuptools", "setuptools-scm"]
    [project]
    name = "tiny"
    dynamic = ["version"]
    [tool.setuptools_scm]
    [tool.setuptools.packages.find]
    include = ["tiny*"]
"""
PDM = """
    [build-system]
    requires = ["pdm-backend"]
    build-backend = "pdm.backend"
    [project]
    name = "tiny"
    dynamic = ["version"]
    [tool.pdm.version]
    source = "scm"
"""
QUICK = {"backend.py": BACKEND, "tiny/__init__.py": "one = 1\n", "VERSION": "1.0"}


def state(project):
    """Build, and return whether the wheel was up to date and whether it is dirty."""
    project.build()
    return project.jobs[0].get("up_to_date", False), project.manifest[0]["source"].get("dirty")


def test_a_build_reads_its_inputs_and_only_they_count(project):
    def with_paths(paths):
        commit_all(project.configure(f'source = "python"\npaths = {paths}').root)
        return project

    answer = MODULE_C + "int answer(void) { return 42; }\n"
    project.write({"python/setup.py": ABOVE, "python/tiny/__init__.py": "", "csrc/ext.c": answer})
    project.write({"README.md": "Tiny", "python/tiny/table.txt": "", ".gitignore": "wheelhouse"})
    assert "It mentions README.md, which it can't read" in with_paths(["python/**"]).fail()
    above = ["README.md", "csrc/**"]
    assert "table.txt lies in a package of the wheel" in with_paths([*above, "**/*.py"]).fail()
    with_paths([*above, "python/**"]).build()
    assert b"Summary: Tiny" in project.in_wheel("METADATA")

    commit_all(project.write({"docs/new.md": ""}).root)
    assert state(project.write({"docs/new.md": "edited"})) == (True, False)
    assert state(project.write({"csrc/ext.c": answer.replace("42", "7")})) == (False, True)


def test_a_file_that_a_variable_names_by_its_full_path_counts(project, tmp_path):
    write_files(tmp_path, {"constraints.txt": ""})
    project.write(QUICK).configure(
        f'env.UV_CONSTRAINT = "{tmp_path}/constraints.txt"\n{BUILD_SYSTEM}'
    )
    assert [state(project), state(project)] == [(False, None), (True, None)]
    write_files(tmp_path, {"constraints.txt": "numpy<2"})
    assert state(project) == (False, None)


@pytest.mark.exhaustive
def test_files_above_a_package_give_the_same_bytes_from_a_shallow_clone(project, tmp_path):
    answer = MODULE_C + "int answer(void) { return __FILE__[0]; }\n"
    project.write({"python/setup.py": ABOVE, "python/tiny/__init__.py": "", "csrc/ext.c": answer})
    commit_all(project.configure('source = "python"').write({"README.md": "Tiny"}).root)
    git(tmp_path, "clone", "-q", "--depth=1", f"file://{project.root}", "clone")
    clone = Project(tmp_path / "clone")
    project.build()
    clone.build()
    assert clone.manifest[0]["sha256"] == project.manifest[0]["sha256"]


def test_setuptools_scm_with_a_submodule_that_has_data_and_one_that_is_empty(project, tmp_path):
    write_files(tmp_path / "data", {"table.txt": "data"})
    commit_all(tmp_path / "data")
    commit_all(project.configure(SCM).write({"tiny/__init__.py": ""}).root)
    for path in ("tiny/data", "unused"):
        add = ["-c", "protocol.file.allow=always", "submodule", "-q", "add"]
        git(project.root, *add, str(tmp_path / "data"), path)
    commit_all(project.root)
    git(project.root, "submodule", "deinit", "-q", "unused")
    assert "the submodule unused is not checked out" in project.fail()
    commit_all(project.configure(f'paths = ["**", "!unused/**"]\n{textwrap.dedent(SCM)}').root)
    git(project.root, "tag", "v1.2")
    project.build()
    assert [wheel.name for wheel in project.wheels] == ["tiny-1.2-py3-none-any.whl"]
    assert project.in_wheel("tiny/data/table.txt") == b"data"


def test_pdm_takes_its_version_from_git_and_a_new_tag_builds_again(project):
    commit_all(project.configure(PDM).write({"tiny/__init__.py": ""}).root)
    git(project.root, "tag", "v1.2")
    project.build()
    assert state(project) == (True, False)
    git(project.root, "tag", "-d", "v1.2")
    git(project.root, "tag", "v1.3")
    project.build()
    assert [entry["version"] for entry in project.manifest] == ["1.2", "1.3"]


@pytest.mark.exhaustive
def test_a_script_in_a_container_asks_git_in_a_worktree(project, builder_image, tmp_path):
    project.write({f"pkg/{name}": text for name, text in QUICK.items()})
    project.write({"pkg/pyproject.toml": BUILD_SYSTEM, "notes.txt": "", "other.txt": ""})
    script = "v=$(git describe --tags --dirty); echo $v > VERSION; cat ../notes.txt"
    table = f'source = "pkg"\nimage = "{builder_image}"\nbefore-build = "{script}"'
    commit_all(project.configure(table, runtime="container").root)
    git(project.root, "tag", "1.2")
    git(project.root, "worktree", "add", "-q", str(tmp_path / "worktree"))
    worktree = Project(tmp_path / "worktree")
    worktree.build()
    [entry] = worktree.manifest
    assert (entry["version"], entry["runtime"]) == ("1.2", "container")


def test_an_sdist_is_patched_and_sees_no_repository_around_the_cache(
    project, tmp_path, monkeypatch
):
    write_files(tmp_path / "tiny-1.0", QUICK | {"pyproject.toml": BUILD_SYSTEM})
    shutil.make_archive(project.root / "tiny-1.0", "gztar", tmp_path, "tiny-1.0")
    monkeypatch.setenv("WHEELKILN_CACHE", str(project.root / ".cache"))
    patch = "--- a/tiny/__init__.py\n+++ b/tiny/__init__.py\n@@ -1 +1 @@\n-one = 1\n+two = 2\n"
    guard = "import subprocess\nassert subprocess.call(['git', 'rev-parse', 'HEAD'])\n"
    blind = "--- a/backend.py\n+++ b/backend.py\n@@ -1,2 +1,4 @@\n+" + guard.replace("\n", "\n+", 1)
    blind += "".join(f" {line}\n" for line in BACKEND.splitlines()[:2])
    project.write({"two.patch": patch, "blind.patch": blind.encode()})
    project.configure('source = "tiny-1.0.tar.gz"\npatches = ["two.patch", "blind.patch"]')
    commit_all(project.root)
    project.build()
    first = project.manifest[0]
    assert project.in_wheel("__init__.py") == b"two = 2\n"

    project.write({"two.patch": patch.replace("= 2", "= 3")}).build()
    assert project.in_wheel("__init__.py") == b"two = 3\n"
    assert project.manifest[0]["settings"]["patches"] != first["settings"]["patches"]


@pytest.mark.exhaustive
def test_a_link_that_leaves_the_package_is_a_file_in_its_sdist(project, server, monkeypatch):
    setup = "from setuptools import setup\nsetup(name='tiny', version='1.0', packages=['tiny'])"
    project.write({"pkg/setup.py": setup, "pkg/tiny/__init__.py": "", "LICENSE": "free"})
    (project.root / "pkg/LICENSE").symlink_to("../LICENSE")
    publish = f'[tool.wheelkiln.publish]\nrepository-url = "{server.url}/"'
    commit_all(project.configure(f'source = "pkg"\n{publish}').root)
    project.build()
    monkeypatch.setenv("TWINE_PASSWORD", "unused")
    done = project.invoke("publish", "--dry-run", "--force")
    [sdist] = project.root.glob(".wheelkiln/releases/*/tiny-1.0.tar.gz")
    with tarfile.open(sdist) as archive, zipfile.ZipFile(project.wheels[0]) as wheel:
        assert archive.getmember("tiny-1.0/LICENSE").isreg(), done.stdout
        assert any(name.endswith("LICENSE") for name in wheel.namelist())
