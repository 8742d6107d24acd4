"""A copy of a source answers as the original does. No wheel is built here."""

import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from support import commit_all, git, write_files

from wheelkiln.buildenv import source_reads
from wheelkiln.buildenv.sources import Sources
from wheelkiln.config.patches import read_patches
from wheelkiln.config.project import Project
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import Folder, GitRef
from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.host import Host
from wheelkiln.runtime.indexes import read_indexes
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.log import Log

pytestmark = pytest.mark.offline

LOCAL = ["-c", "protocol.file.allow=always"]
QUESTIONS = [
    "describe --tags --long --dirty",
    "status --porcelain",
    "rev-parse --abbrev-ref HEAD",
    "rev-parse --is-shallow-repository",
    "log --format=%H%d",
    "ls-files --recurse-submodules",
    "submodule status",
    "diff HEAD",
]


@pytest.fixture
def repository(tmp_path):
    """A tagged repository with a package in `python/`, and a submodule."""
    root = tmp_path / "the repo"
    write_files(tmp_path / "library", {"value.h": "#define VALUE 1\n"})
    commit_all(tmp_path / "library")
    files = {"python/setup.py": "one\ntwo\n", "csrc/ext.c": "int x;\n", "docs/a.md": "a\n"}
    write_files(root, files | {"python/pyproject.toml": b"\xef\xbb\xbf", ".gitignore": "made\n"})
    commit_all(root)
    git(root, *LOCAL, "submodule", "-q", "add", str(tmp_path / "library"), "lib")
    (root / "python/csrc").symlink_to("../csrc")
    commit_all(root)
    git(root, "tag", "-am", "release", "v1.2")
    return root


def source_of(spec, project=None):
    return Sources(Cache(), read_indexes(), print, project=project).get(spec, Log())


def staged(source, tmp_path):
    """Return a new copy of the source, made through a snapshot as a build's is."""
    work = tmp_path / os.urandom(4).hex()
    frozen = Sources(Cache(), read_indexes(), print).frozen(source, work / "run")
    frozen.stage(work / "src", Log())
    return work / "src"


def answers(folder):
    return {question: git(folder, *question.split()) for question in QUESTIONS}


@pytest.mark.parametrize("kind", ["clean", "edited", "worktree", "shallow", "borrowed", "crlf"])
def test_git_answers_in_the_copy_as_in_the_original(repository, tmp_path, kind):
    checkout, url = tmp_path / "checkout", f"file://{repository}"
    if kind == "worktree":
        git(repository, "worktree", "add", "-q", "--detach", str(checkout))
    else:
        options = {
            "shallow": ["--depth=1", url],
            "borrowed": ["--shared", str(repository)],
            "crlf": ["--config=core.autocrlf=true", url],
        }
        git(tmp_path, *LOCAL, "clone", "-q", "--recursive", *options.get(kind, [url]), "checkout")
    if kind == "edited":
        write_files(checkout, {"docs/a.md": "b\n", "new.c": "", "staged.c": "", "lib/value.h": ""})
        git(checkout, "add", "staged.c")
        (checkout / "csrc/ext.c").rename(checkout / "csrc/moved.c")
    expected = answers(checkout)

    copy = staged(source_of(Folder(checkout / "python")), tmp_path)
    # As in a container, the originals are out of sight.
    shutil.rmtree(checkout)
    shutil.rmtree(repository)

    assert answers(copy) == expected
    assert expected[QUESTIONS[0]].endswith("-dirty") == (kind == "edited")
    assert (copy / "python/csrc").is_symlink()
    git(copy, *LOCAL, "submodule", "-q", "update", "--init")
    assert (copy / "lib/value.h").exists()


def test_credentials_and_hooks_stay_behind_and_a_hooks_index_is_left_alone(
    repository, tmp_path, monkeypatch
):
    git(repository, "remote", "add", "origin", "https://me:s3cr3t@example.invalid/a.git")
    git(repository, "config", "http.extraheader", "AUTHORIZATION: s3cr3t")
    index = (repository / ".git/index").read_bytes()
    source = source_of(Folder(repository / "python"))
    git(repository, "submodule", "deinit", "-q", "lib")
    with monkeypatch.context() as hook:
        hook.setenv("GIT_INDEX_FILE", str(repository / ".git/index"))
        copy = staged(source, tmp_path)
    assert git(copy, "remote", "get-url", "origin") == "https://example.invalid/a.git"
    assert "s3cr3t" not in (copy / ".git/config").read_text()
    assert (repository / ".git/index").read_bytes() == index and not (copy / ".git/hooks").exists()


def test_a_package_in_a_submodule_or_outside_git_sees_what_is_above_it(repository, tmp_path):
    write_files(repository, {"lib/setup.py": ""})
    assert (staged(source_of(Folder(repository / "lib")), tmp_path) / "csrc/ext.c").exists()

    plain = shutil.copytree(repository, tmp_path / "plain", ignore=shutil.ignore_patterns(".git"))
    # A repository above that tracks nothing of the project is not the project's.
    git(tmp_path, "init", "-q")
    git(tmp_path, "commit", "-q", "--allow-empty", "-m", "dotfiles")
    copy = staged(source_of(Folder(plain / "python"), project=plain), tmp_path)
    assert (copy / "csrc/ext.c").exists() and not (copy / ".git").exists()


def test_a_link_to_an_ignored_file_works_and_links_can_become_files(repository, tmp_path):
    write_files(repository, {"made/table.h": "table"})
    (repository / "python/made.h").symlink_to("../made/table.h")
    commit_all(repository)
    source = source_of(Folder(repository / "python"))
    assert (staged(source, tmp_path) / "python/made.h").read_text() == "table"

    copy = staged(replace(source, inlines_links=True), tmp_path)
    assert not any(path.is_symlink() for path in (copy / "python").rglob("*"))
    assert (copy / "python/csrc/ext.c").exists() and git(copy, "status", "--porcelain") == ""


def test_a_git_source_has_its_whole_repository_and_later_tags(repository, tmp_path):
    spec = GitRef(f"file://{repository}", "main", "python")
    before = source_of(spec)
    copy, state = staged(before, tmp_path), before.digests([".git"])
    assert (copy / "lib/value.h").exists() and git(copy, "describe", "--dirty") == "v1.2"
    git(repository, "tag", "-d", "v1.2")
    git(repository, "tag", "-am", "release", "v1.3")
    after = source_of(spec)
    assert git(staged(after, tmp_path), "describe") == "v1.3" and after.digests([".git"]) != state


def parts_read_by(command, source, tmp_path):
    copy = staged(source, tmp_path)
    subprocess.run(command, shell=True, cwd=copy / "python", check=True, stdout=subprocess.DEVNULL)
    host = Host(Cache(), read_indexes(), Log(), copy.parent, "")
    return source_reads.parts_read(host, copy, source.parts, [])


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("cat setup.py", []),
        ("cat ../docs/a.md", ["docs/a.md"]),
        ("mv ../docs/a.md .", ["docs/a.md"]),
        ("cat csrc/*.c", ["csrc/", "csrc/ext.c"]),
        ("cat ../.git/HEAD", [".git"]),
        ("git -C ../lib rev-parse HEAD", ["lib/.git"]),
        ("git status", [".git", ".gitignore", ".gitmodules", "lib/.git"]),
    ],
)
def test_what_a_command_read_is_known(repository, tmp_path, command, parts):
    read = parts_read_by(command, source_of(Folder(repository / "python")), tmp_path)
    if read == ["**"]:
        pytest.skip("this file system keeps no access times")
    assert read == parts


def test_without_access_times_everything_counts(repository, tmp_path, monkeypatch):
    # On a `noatime` disk, the probe's reading leaves no trace.
    monkeypatch.setattr(Host, "run", lambda *_, **__: None)
    before = source_of(Folder(repository / "python"))
    assert parts_read_by("true", before, tmp_path) == ["**"]
    digests = before.digests(["**"])
    write_files(repository, {"docs/a.md": "edited"})
    after = source_of(Folder(repository / "python"))
    assert after.digests(["**"]) != digests and after.origin_with(["**"]).dirty


def test_a_part_is_changed_and_dirty_only_by_its_own_edits(repository):
    parts = ["./", "docs/", "docs/a.md", "csrc/ext.c", ".git", "lib/.git"]
    before = source_of(Folder(repository / "python")).digests(parts)
    write_files(repository, {"docs/new.md": ""})
    source = source_of(Folder(repository / "python"))
    changed = [part for part, digest in source.digests(parts).items() if digest != before[part]]
    assert changed == [part for part in parts if source.origin_with([part]).dirty]
    assert changed == ["docs/", ".git"]


def diff(old, new, path="setup.py"):
    return f"--- a/{path}\n+++ b/{path}\n@@ -1,2 +1,2 @@\n one\n-{old}\n+{new}\n".encode()


def patched(repository, tmp_path, *contents):
    names = [f"{index}.patch" for index in range(len(contents))]
    write_files(tmp_path, dict(zip(names, contents, strict=True)))
    patches = read_patches(Project(tmp_path, Config(), {}), "tiny", Wheel(patches=names))
    return staged(replace(source_of(Folder(repository / "python")), patches=patches), tmp_path)


@pytest.mark.parametrize(
    "patch",
    [
        diff("two", "2"),
        diff("two", "2", "python/setup.py"),
        diff("two", "2").replace(b"a/setup.py", b"old/setup.py\t2024-01-01 00:00:00.0 +0000"),
        b"\xef\xbb\xbf" + diff("two", "2").replace(b"\n", b"\r\n").rstrip(),
        diff("two", "2").decode().encode("utf-16"),
    ],
    ids=["from the package", "from the top", "diff -u", "BOM and CRLF", "UTF-16"],
)
def test_patches_apply_in_order_and_leave_the_version_alone(repository, tmp_path, patch):
    new = b"diff --git a/python/n.h b/python/n.h\nnew file mode 100644\n"
    new += b"--- /dev/null\n+++ b/python/n.h\n@@ -0,0 +1 @@\n+new\n"
    copy = patched(repository, tmp_path, patch, diff("2", "II"), new)
    assert (copy / "python/setup.py").read_bytes() == b"one\nII\n"
    assert (copy / "python/n.h").read_text() == "new\n"
    assert (repository / "python/setup.py").read_text() == "one\ntwo\n"
    assert git(copy, "describe", "--dirty") == "v1.2" and git(copy, "status", "--porcelain") == ""


def test_a_patch_fits_a_file_with_crlf(repository, tmp_path):
    write_files(repository, {"python/setup.py": b"one\r\ntwo\r\n"})
    copy = patched(repository, tmp_path, diff("two", "2"))
    assert (copy / "python/setup.py").read_text() == "one\n2\n"


@pytest.mark.parametrize(
    ("patch", "advice"),
    [
        (diff("three", "3"), "Make it again for this version"),
        (diff("2", "two"), "has this change already"),
        (diff("two", "2", "deep/er/setup.py"), "as in a/setup.py"),
        (diff("two", "2", "../../setup.py"), "as in a/setup.py"),
        (b"not a patch", "Write it with `git diff`"),
    ],
)
def test_a_patch_that_does_not_apply_is_named_with_the_fix(repository, tmp_path, patch, advice):
    with pytest.raises(WheelkilnError, match=r"the patch 0\.patch doesn't apply") as caught:
        patched(repository, tmp_path, patch)
    assert advice in str(caught.value)
