import io
import shutil
import tarfile

import pytest
from support import Project, commit_all, git, write_files

from wheelkiln.config.sources import Folder, GitRef, Sdist
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.sources import file_copies
from wheelkiln.sources.listing import list_files
from wheelkiln.sources.resolve import Sources
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log


@pytest.fixture
def upstream(tmp_path):
    """A package whose header comes from a submodule."""
    write_files(tmp_path / "library", {"value.h": "#define VALUE 1"})
    commit_all(tmp_path / "library")
    package = Project(tmp_path / "upstream").package("c")
    package.write({"csrc/answer.c": '#include "lib/value.h"\nint answer(void) { return VALUE; }'})
    commit_all(package.root)
    add = ["-c", "protocol.file.allow=always", "submodule", "-q", "add"]
    git(package.root, *add, str(tmp_path / "library"), "csrc/lib")
    commit_all(package.root)
    return package


def make_sdist(package, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / "tiny-1.0.tar.gz", "w:gz") as archive:
        archive.add(package.root, "tiny-1.0", filter=lambda m: None if ".git" in m.name else m)
    return folder / "tiny-1.0.tar.gz"


def test_a_git_ref_is_resolved_on_every_run(project, upstream):
    def commit_at(ref):
        sources = Sources(Cache(), read_indexes(), project.root)
        return sources.get(GitRef(f"file://{upstream.root}", ref, ""), Log()).origin.commit

    git(upstream.root, "tag", "-am", "release", "v1")
    tagged = commit_at("main")
    moved = commit_all(upstream.write({"tiny/new.py": ""}).root)
    project.configure().build("tiny", "--source", f"git+file://{upstream.root}@main")
    assert project.manifest[0]["source"]["commit"] == moved != tagged == commit_at("v1")
    with pytest.raises(WheelkilnError, match="has no branch or tag 'v2'"):
        commit_at("v2")


def test_a_package_inside_a_release(project, upstream, tmp_path, monkeypatch):
    setup = "from setuptools import setup\nsetup(name='inner', version='2', py_modules=['inner'])"
    make_sdist(
        upstream.write({"csrc/inner/setup.py": setup, "csrc/inner/inner.py": ""}),
        tmp_path / "links",
    )
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    project.configure().build("--source", "tiny==1.0#subdirectory=csrc/inner")
    assert project.manifest[0]["file"] == "inner-2-py3-none-any.whl"


def test_an_sdist_file(project, upstream):
    make_sdist(upstream, project.root / "dist")
    project.configure('source = "dist/tiny-1.0.tar.gz"').build()
    assert project.manifest[0]["source"]["file"] == "tiny-1.0.tar.gz"


def test_a_release_from_a_mirror_that_needs_a_password(project, upstream, server, monkeypatch):
    make_sdist(upstream, server.folder / "tiny")
    server.credentials = "me:s3cr3t-word"
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", server.url.replace("//", f"//{server.credentials}@"))
    project.configure('source = "tiny==1.0"').build()
    assert "/setuptools/" in server.requests
    files = [p for name in (".wheelkiln", "wheelhouse") for p in (project.root / name).rglob("*")]
    assert not any(b"s3cr3t" in file.read_bytes() for file in files if file.is_file())
    monkeypatch.setenv("PIP_INDEX_URL", server.url.replace("//", f"//{server.credentials}@"))
    assert "no sdist of tiny 2.0 (its newest: 1.0)" in project.fail("--source", "tiny==2.0")


@pytest.mark.parametrize("fault", ["damaged", "escaping"])
def test_an_unsound_sdist_is_refused(tmp_path, cache, fault):
    sdist = tmp_path / "a-1.tar.gz"
    sdist.write_text("not an archive")
    if fault == "escaping":
        with tarfile.open(sdist, "w:gz") as archive:
            archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    with pytest.raises(WheelkilnError, match="is not a sound sdist"):
        Sources(Cache(), read_indexes(), tmp_path).get(Sdist(sdist), Log())
    assert not (cache / "sources/escaped").exists()


def test_a_version_that_comes_from_git(project):
    system = '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\n'
    metadata = (
        '[project]\nname = "tiny"\ndynamic = ["version"]\n[tool.setuptools_scm]\nroot = ".."\n'
    )
    project.write({"sub/pyproject.toml": system + metadata, "sub/tiny.py": ""})
    commit_all(project.configure('source = "sub"\npaths = ["sub/**"]').root)
    git(project.root, "tag", "v3.4")
    project.build()
    assert [wheel.name for wheel in project.wheels] == ["tiny-3.4-py3-none-any.whl"]


def test_an_edit_during_a_run_reaches_none_of_its_later_cells(project, tmp_path):
    sources = Sources(Cache(), read_indexes(), project.root)
    spec = Folder(project.package("pure").root)
    for cell in ("first", "later"):
        sources.frozen(sources.get(spec, Log()), tmp_path / "run").stage(tmp_path / cell, Log())
        project.write({"tiny/__init__.py": "edited"})
    assert (tmp_path / "later/tiny/__init__.py").read_text() == ""


@pytest.mark.parametrize("in_git", [True, False])
def test_leftovers_stay_behind_and_links_survive(tmp_path, in_git):
    root = tmp_path / "root"
    write_files(tmp_path, {"outside/a.h": "outside", "root/setup.py": "", "root/build/tool.py": ""})
    (root / "inner").symlink_to("setup.py")
    (root / "outer").symlink_to("../outside")
    if in_git:
        commit_all(root)
    leftovers = "build/lib.linux/x.py pkg/_C.cpython-312-x86_64-linux-gnu.so wheelhouse/a.whl"
    leftovers += " env/pyvenv.cfg env/bin/python cache/compile/a x.egg-info/PKG-INFO"
    write_files(root, dict.fromkeys(leftovers.split(), ""))

    files = list_files(root, root / "cache")
    file_copies.copy_files(root, files, tmp_path / "copy")
    expected = file_copies.hash_files(root, files)
    shutil.rmtree(tmp_path / "outside")

    assert files == ["build/tool.py", "inner", "outer", "setup.py"]
    assert (tmp_path / "copy/inner").is_symlink()
    assert file_copies.hash_files(tmp_path / "copy", files) == expected
