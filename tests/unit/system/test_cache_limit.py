"""One limit bounds the whole cache folder, and nothing that is still needed goes."""

import errno
import fcntl
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest
from support import write_files

from wheelkiln.errors import WheelkilnError, describe_error
from wheelkiln.jobs.ext.stamp import InstallStamp
from wheelkiln.launcher.api import Store
from wheelkiln.system import cache_dir
from wheelkiln.system.cache_dir import KEPT_BUILD, Cache
from wheelkiln.system.eviction import Survey
from wheelkiln.system.files import copy_file, write_bytes

KB = 1000


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A cache that shares no section with another."""
    monkeypatch.setenv("WHEELKILN_CACHE", str(tmp_path / "own"))
    return Cache()


def set_age(path, hours):
    moment = time.time() - hours * 3600
    os.utime(path, (moment, moment))


def fill(folder, size=KB, name="data"):
    write_files(folder, {name: os.urandom(size)})


def made(cache, folder, hours):
    cache.made_once(folder, fill)
    set_age(f"{folder}.wheelkiln-complete", hours)
    return folder


def one_of_each(cache):
    """Return an entry of each kind, of about 1 kB, least recently used first."""
    store = Store(str(cache.compile))
    store.put("a" * 64, {"object": os.urandom(KB - 60)})
    (compiled,) = cache.compile.glob("*/*")
    set_age(compiled, 7)

    folders = {
        cache.work / "wheel-a-py3.12-x86_64": 9,
        cache.bytecode / "1234": 6,
        cache.packages / "conda": 4,
        cache.builds / "tiny": 2,
        cache.uv: 0,
    }
    for folder, hours in folders.items():
        fill(folder, name=KEPT_BUILD)
        set_age(folder, hours)
    marked = {cache.sources / "git-1": 8, cache.toolchains / "cuda": 5, cache.environments / "e": 3}
    for folder, hours in marked.items():
        made(cache, folder, hours)

    ages = folders | marked | {compiled: 7}
    return sorted(ages, key=ages.get, reverse=True)


def run(cache, limit, work=lambda: None):
    """Do some work as a long run would, and return the warnings at its end."""
    warnings = []
    with pytest.MonkeyPatch.context() as patch, cache.in_use():
        patch.setattr(Survey, "is_due_again", lambda *_: True)
        work()
        cache.prune(limit, warnings.append)
    return " ".join(warnings)


@contextmanager
def another_run(cache):
    with (cache.root / "in-use").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def test_every_kind_of_entry_goes_least_recently_used_first(own):
    entries = one_of_each(own)
    mine = ["compile/mine", "sources/thesis/a", "packages/mine/a", "work/thesis/a", "notes"]
    write_files(own.root, dict.fromkeys(mine, bytes(9 * KB)))

    for count in reversed(range(len(entries) + 1)):
        own.prune(count * KB + KB // 2)
        assert [path for path in entries if path.exists()] == entries[len(entries) - count :]
    assert all((own.root / name).exists() for name in mine)


def test_using_an_entry_again_saves_it(own):
    one_of_each(own)
    clone = own.made_once(own.sources / "git-1", pytest.fail)
    bytecode = own.used(own.bytecode / "1234")
    own.prune(3 * KB)
    assert clone.exists() and bytecode.exists() and sum(own.sizes().values()) == 3 * KB


def test_hard_links_count_once(own):
    fill(own.uv, 9 * KB)
    environment = made(own, own.environments / "e", 1)
    os.link(own.uv / "data", environment / "linked")
    own.prune(10 * KB)
    assert environment.exists() and sum(own.sizes().values()) == 10 * KB


def test_no_folder_goes_while_another_run_uses_the_cache(own):
    entries = one_of_each(own)
    with another_run(own):
        assert "other runs" in run(own, 0)
        with pytest.raises(WheelkilnError, match="a build is using the cache"):
            own.clear()
    assert [path.parents[1] for path in entries if not path.exists()] == [own.compile]


def test_a_command_around_a_run_is_not_taken_for_another_run(own):
    old = made(own, own.sources / "old", 1)
    with Cache().in_use():
        new = own.made_once(own.sources / "new", fill)
        run(own, 0)
    assert new.exists() and not old.exists()


def test_a_limit_below_one_runs_needs_warns_and_downloads_nothing_again(own):
    downloads = []

    def build(torch):
        own.made_once(own.toolchains / "cuda", downloads.append)
        if not (own.uv / torch).exists():
            fill(own.uv, 50 * KB, torch)
            downloads.append(torch)

    run(own, 10 * KB, lambda: fill(own.uv, name="setuptools"))
    for _ in range(3):
        assert "Raise cache.max-size" in run(own, 10 * KB, lambda: build("2.13"))
    assert downloads == [own.toolchains / "cuda", "2.13"]

    # The packages don't grow for ever, though each run uses them.
    assert "packages are removed" in run(own, 10 * KB, lambda: build("2.14"))
    for _ in range(3):
        run(own, 10 * KB, lambda: build("2.14"))
    assert downloads[2:] == ["2.14", "2.14"] and os.listdir(own.uv) == ["2.14"]


def test_a_short_run_does_not_measure_a_large_cache_unless_the_limit_fell(own):
    old = made(own, own.sources / "old", 1)
    (own.root / "last-survey.json").write_text(f'{{"seconds": 1000, "limit": {KB // 2}}}')
    for limit, stays in [(KB // 2, True), (KB // 4, False)]:
        with own.in_use():
            own.prune(limit)
        assert old.exists() == stays


def test_an_entry_that_was_half_made_or_half_removed_is_never_used_and_goes(own, monkeypatch):
    def killed(folder):
        fill(folder)
        raise KeyboardInterrupt

    toolkit = made(own, own.toolchains / "cuda", 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache_dir, "remove_tree", killed)
        own.prune(0)
    with pytest.raises(KeyboardInterrupt):
        own.made_once(toolkit, killed)
    own.prune(0)
    assert list(own.toolchains.iterdir()) == []


def test_a_section_that_is_a_link_is_left_alone(own, tmp_path):
    own.root.mkdir()
    for section in ("packages", "toolchains", "kept-bytecode"):
        (tmp_path / section).mkdir()
        (own.root / section).symlink_to(tmp_path / section)
    cache = Cache()
    shared = [path for path in one_of_each(cache) if not path.is_relative_to(cache.root)]
    cache.prune(0)
    cache.clear()
    assert len(shared) == 4 and all(path.exists() for path in shared)
    assert not any(cache.sizes().values())


def test_no_environment_or_failed_build_outlasts_its_toolchain(own):
    python, failed = made(own, own.toolchains / "python", 9), own.work / "wheel-a-py3.12-x86_64"
    environment, toolkit = made(own, own.environments / "e", 1), made(own, own.toolchains / "c", 5)
    (environment / "bin").mkdir()
    (environment / "bin/python").symlink_to(python / "data")
    fill(failed, 1, KEPT_BUILD)

    own.prune(2 * KB + KB // 2)
    assert python.exists() and environment.exists() and not (toolkit.exists() or failed.exists())
    own.prune(KB + KB // 2)
    assert python.exists() and not environment.exists()


@pytest.mark.parametrize("end", ["deleted", "cleared"])
def test_a_toolkit_stays_while_an_editable_install_loads_from_it(own, tmp_path, end):
    toolkit, root = made(own, own.toolchains / "cuda", 9), tmp_path / "project"
    write_files(root, {".wheelkiln/a.c": "int a;"})
    stamp = InstallStamp(root)
    with stamp.rebuilding(root, own.root):
        link = ["gcc", "-shared", ".wheelkiln/a.c", "-o", "_C.so", f"-Wl,-rpath,{toolkit}/lib"]
        subprocess.run(link, cwd=root, check=True)
    stamp.passed("key", [], "packages")

    warnings = []
    own.prune(0, warnings.append)
    assert InstallStamp(root).files_are_unchanged() and "Editable installs" in warnings[0]

    if end == "deleted":
        shutil.rmtree(root)
        own.prune(0)
    else:
        own.clear()
        assert not InstallStamp(root).files_are_unchanged()
    assert not toolkit.exists()


@pytest.mark.parametrize("how", ["copy", "write"])
@pytest.mark.parametrize("place", ["wheelhouse", "own/work"])
def test_a_full_disk_is_named_with_advice_that_fits(own, tmp_path, place, how):
    folder = tmp_path / place
    fill(own.root, 100 * KB)
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8k", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)) as caught:
            if how == "copy":
                copy_file(own.root / "data", folder / "a.whl")
            else:
                write_bytes(folder / "manifest.json", bytes(100 * KB))
        message = describe_error(caught.value)
    finally:
        subprocess.run(["umount", folder], check=True)
    assert f"the disk is full at {folder}." in message
    assert ("WHEELKILN_CACHE" in message) == (place == "own/work")
