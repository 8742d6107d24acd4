"""A copy of a source answers as the original does. No wheel is built here."""

import difflib
import hashlib
import os
import random
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support import commit_all, git, write_files

from wheelkiln.config.patches import Patch, read_patches
from wheelkiln.config.project import Project
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import Folder, GitRef
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import read_indexes
from wheelkiln.sources.patching import apply_patch
from wheelkiln.sources.resolve import Sources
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


def source_of(spec, project=None, paths=("**",), has_git=True):
    sources = Sources(Cache(), read_indexes(), project or getattr(spec, "path", Path.cwd()))
    return sources.get(spec, Log(), paths, has_git=has_git)


def staged(source, tmp_path):
    """Return a new copy of the source, made through a snapshot as a build's is."""
    work = tmp_path / os.urandom(4).hex()
    frozen = Sources(Cache(), read_indexes(), work).frozen(source, work / "run")
    frozen.stage(work / "src", Log())
    return work / "src"


def answers(folder):
    return {question: git(folder, *question.split()) for question in QUESTIONS}


@pytest.mark.parametrize("kind", ["clean", "edited", "worktree", "shallow", "borrowed", "crlf"])
def test_git_answers_in_the_copy_as_in_the_original(repository, tmp_path, kind):
    checkout, url = tmp_path / "checkout", f"file://{repository}"
    if kind == "worktree":
        git(repository, "worktree", "add", "-q", "--detach", str(checkout))
        git(checkout, *LOCAL, "submodule", "-q", "update", "--init")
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
    git(repository, "submodule", "deinit", "-q", "lib")
    source = source_of(Folder(repository / "python"), repository, ["**", "!lib/**"])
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


def test_links_that_leave_a_package_can_become_files(repository, tmp_path):
    source = source_of(Folder(repository / "python"))
    copy = staged(replace(source, inlines_links=True), tmp_path)
    assert not any(path.is_symlink() for path in (copy / "python").rglob("*"))
    assert (copy / "python/csrc/ext.c").exists() and git(copy, "status", "--porcelain") == ""


@pytest.mark.parametrize("target", ["absolute", "relative", "ignored", "the checkout", "chain"])
def test_nothing_is_read_or_written_through_a_link_that_leaves(repository, tmp_path, target):
    write_files(tmp_path, {"private": "key", "the repo/made/private": "key"})
    targets = {
        "absolute": tmp_path / "private",
        "relative": "../" * 30 + str(tmp_path / "private"),
        "ignored": "../made/private",
        "the checkout": repository / "csrc/ext.c",
        "chain": "../docs/out/private",
    }
    (repository / "docs/out").symlink_to(tmp_path)
    (repository / "python/link").symlink_to(targets[target])
    commit_all(repository)
    assert (repository / "python/link").exists()

    source = replace(source_of(Folder(repository / "python")), inlines_links=True)
    link = (copy := staged(source, tmp_path)) / "python/link"
    assert link.is_symlink() and not link.exists() and link.resolve().is_relative_to(copy)


def test_a_git_source_has_its_whole_repository_and_later_tags(repository, tmp_path):
    spec = GitRef(f"file://{repository}", "main", "python")
    before = source_of(spec)
    copy, state = staged(before, tmp_path), before.git_state
    assert (copy / "lib/value.h").exists() and git(copy, "describe", "--dirty") == "v1.2"
    git(repository, "tag", "-d", "v1.2")
    git(repository, "tag", "-am", "release", "v1.3")
    after = source_of(spec)
    assert git(staged(after, tmp_path), "describe") == "v1.3" and after.git_state != state


OVERLOOKED = {
    "skip-worktree": ("csrc/ext.c", ["update-index", "--skip-worktree", "csrc/ext.c"]),
    "assume-unchanged": ("csrc/ext.c", ["update-index", "--assume-unchanged", "csrc/ext.c"]),
    "in a submodule": ("lib/value.h", ["-C", "lib", "update-index", "--skip-worktree", "value.h"]),
    "ignored submodule": ("lib/value.h", ["config", "submodule.lib.ignore", "all"]),
    "untracked, not shown": ("csrc/new.c", ["config", "status.showUntrackedFiles", "no"]),
}


@pytest.mark.parametrize("how", OVERLOOKED)
def test_an_edit_that_git_was_told_to_overlook_is_dirty(repository, tmp_path, how):
    file, command = OVERLOOKED[how]
    git(repository, *command)
    assert source_of(Folder(repository / "python")).origin.dirty is False
    write_files(repository, {file: "edited"})
    source = source_of(Folder(repository / "python"))
    assert source.origin.dirty and (staged(source, tmp_path) / file).read_text() == "edited"


@pytest.mark.parametrize("how", ["filter", "autocrlf", "mode", "sparse", "replace"])
def test_a_clean_tree_gives_the_commit_whatever_is_on_the_disk(repository, tmp_path, how):
    file, before = repository / "csrc/ext.c", source_of(Folder(repository / "python")).hash
    if how == "filter":
        write_files(repository, {".git/info/attributes": "*.c filter=key"})
        git(repository, "config", "filter.key.smudge", "sed s/x/key/")
        git(repository, "config", "filter.key.clean", "sed s/key/x/")
    elif how == "autocrlf":
        git(repository, "config", "core.autocrlf", "true")
    elif how == "mode":
        git(repository, "config", "core.fileMode", "false")
    elif how == "replace":
        other = git(repository, "rev-parse", "HEAD:docs/a.md")
        git(repository, "replace", git(repository, "rev-parse", "HEAD:csrc/ext.c"), other)
    if how in ("filter", "autocrlf"):
        file.unlink()
        git(repository, "checkout", "--", "csrc")
        assert file.read_bytes() != b"int x;\n"
    if how == "mode":
        file.chmod(0o755)
    if how == "sparse":
        git(repository, "sparse-checkout", "set", "--skip-checks", "python", "lib")
        assert not file.exists()

    source = source_of(Folder(repository / "python"))
    copy = staged(source, tmp_path) / "csrc/ext.c"
    assert (source.origin.dirty, source.hash) == (False, before)
    assert copy.read_bytes() == b"int x;\n" and not copy.stat().st_mode & 0o111


def test_a_link_in_place_of_a_tracked_folder_is_not_followed(repository, tmp_path):
    (repository / "docs").rename(tmp_path / "elsewhere")
    (repository / "docs").symlink_to(tmp_path / "elsewhere")
    copy = staged(source_of(Folder(repository / "python")), tmp_path)
    assert (copy / "docs").is_symlink() and not (copy / "docs/a.md").exists()


def test_committing_an_edit_leaves_the_hash_as_it_is(repository):
    write_files(repository, {"csrc/new.c": "new", "docs/a.md": "edited"})
    (repository / "csrc/new.c").chmod(0o755)
    (repository / "csrc/link").symlink_to("new.c")
    edited = source_of(Folder(repository / "python"))
    commit_all(repository)
    committed = source_of(Folder(repository / "python"))
    assert edited.hash == committed.hash and edited.origin.dirty and not committed.origin.dirty


def test_a_copy_shares_no_file_with_the_repository(repository, tmp_path):
    git(repository, "gc", "-q")
    copy = staged(source_of(Folder(repository / "python")), tmp_path)
    assert {path.lstat().st_nlink for path in copy.rglob("*") if path.is_file()} == {1}


@pytest.mark.parametrize(
    ("paths", "is_needed"),
    [
        (["**"], True),
        (["lib"], True),
        (["lib/include/**"], True),
        (["**/*.h"], True),
        (["python/**", "*.h"], False),
        (["**", "!lib/**"], False),
    ],
)
def test_a_missing_submodule_is_an_error_if_it_may_hold_inputs(repository, paths, is_needed):
    git(repository, "submodule", "deinit", "-q", "lib")
    if is_needed:
        with pytest.raises(WheelkilnError, match="the submodule lib is not checked out"):
            source_of(Folder(repository / "python"), repository, paths)
    else:
        assert source_of(Folder(repository / "python"), repository, paths).origin.dirty is False


def test_an_lfs_file_is_taken_from_the_disk_only_with_its_committed_hash(repository, tmp_path):
    oid = hashlib.sha256(b"weights").hexdigest()
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize 7\n"
    # This filter stands in for git-lfs.
    write_files(tmp_path, {"pointer": pointer})
    git(repository, "config", "filter.lfs.clean", f"cat >/dev/null; cat {tmp_path}/pointer")
    write_files(repository, {".gitattributes": "*.bin filter=lfs", "w.bin": "weights"})
    commit_all(repository)
    copy = staged(source_of(Folder(repository / "python")), tmp_path)
    assert (copy / "w.bin").read_text() == "weights"

    write_files(repository, {"w.bin": pointer})
    with pytest.raises(WheelkilnError, match="git lfs pull"):
        staged(source_of(Folder(repository / "python")), tmp_path)


def test_only_inputs_are_copied_and_only_they_count(repository, tmp_path):
    def narrowed():
        return source_of(Folder(repository / "python"), repository, ["python/**", "lib"], False)

    before = narrowed()
    copy = staged(before, tmp_path)
    assert sorted(path.name for path in copy.iterdir()) == ["lib", "python"]
    write_files(repository, {"docs/a.md": "edited"})
    assert (narrowed().hash, narrowed().origin.dirty) == (before.hash, False)
    write_files(repository, {"lib/value.h": "edited"})
    assert narrowed().hash != before.hash and narrowed().origin.dirty


@pytest.mark.parametrize(
    ("generated", "source", "how"),
    [
        ("z.txt", "a.txt", "later commit"),
        ("a.json", "z.py", "later commit"),
        ("z.txt", "a.txt", "uncommitted"),
        ("z.c", "a.y", "same commit"),
        ("z_pb2.py", "a.proto", "same commit"),
    ],
)
def test_make_regenerates_a_stale_committed_file(repository, tmp_path, generated, source, how):
    rule = f"{generated}: {source}\n\tcp {source} {generated}\n".encode()
    write_files(repository, {"Makefile": rule, generated: "old", source: "old"})
    if how != "same commit":
        commit_all(repository)
    write_files(repository, {source: "new"})
    if how != "uncommitted":
        commit_all(repository)
    copy = staged(source_of(Folder(repository / "python")), tmp_path)
    subprocess.run(["make", "-s"], cwd=copy, check=True)
    assert (copy / generated).read_text() == "new"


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
    assert (copy / "python/setup.py").read_bytes() == b"one\r\n2\r\n"


@pytest.mark.parametrize(
    ("patch", "advice"),
    [
        (diff("three", "3"), "Make it again for this version"),
        (diff("  two", "2"), "Make it again for this version"),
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


@pytest.mark.parametrize(
    "patch",
    [
        b"Only in b: new.py\n" + diff("two", "2"),
        diff("two", "2") + b"Nur in b: new.py.\n",
        diff("two", "2") + b"Binary files a/logo and b/logo differ\n",
        diff("two", "2") + b"+a line that the hunk's counts leave out\n",
    ],
)
def test_a_patch_that_git_would_apply_in_part_is_refused(repository, tmp_path, patch):
    with pytest.raises(WheelkilnError, match="can't be applied whole"):
        patched(repository, tmp_path, patch)


def test_random_patches_give_the_new_text_with_the_files_line_endings(tmp_path):
    generator = random.Random(0)
    lines = ["a\n", "\n", "-- b\n", "++ c\n", "@@ -1 +1 @@\n", "Only in a: b\n", "  d\n"]
    for ending in ["\n", "\r\n"] * 15:
        old, new = (generator.choices(lines, k=generator.randint(2, 12)) for _ in range(2))
        content = "".join(difflib.unified_diff(old, new, "a/file", "b/file")).encode()
        (tmp_path / "file").write_text("".join(old), newline=ending)
        apply_patch(Patch("random", b"A description\n" + content + b"-- \n2.47\n"), [tmp_path])
        assert (tmp_path / "file").read_bytes() == "".join(new).replace("\n", ending).encode()
