"""Writes a commit's files from git's objects, never from the work tree, and dates them."""

import os
import re
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wheelkiln.errors import DiskFull, WheelkilnError
from wheelkiln.system.hashing import file_digest
from wheelkiln.system.process import Finished, reports_full_disk

from .git_copy import git_in_copy, plain_repository

_COMMITS_READ = 1000
# https://github.com/git-lfs/git-lfs/blob/main/docs/spec.md#the-pointer
_LFS_POINTER = re.compile(rb"version https://.*\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")
_LARGEST_LFS_POINTER = 1024

# By how likely a generator wrote such a file.
_OFTEN_GENERATED = {".py": 1, ".pyi": 1}
_OFTEN_GENERATED |= dict.fromkeys([".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc"], 2)
_KINDS = 3
_SECOND = 10**9
# All times fall into one second, as in a new clone: under `#pragma once`, gcc takes equal headers
# for one only if their times agree in whole seconds.
_STEP = _SECOND // (_KINDS * (_COMMITS_READ + 3))


def export(
    checkout: Path,
    commit: str,
    names: Sequence[str],
    destination: Path,
    on_pointer: Callable[[str], None],
) -> dict[str, int]:
    """Write these files of a commit, and return how many commits ago each changed.

    `on_pointer` is called for a file in git LFS whose content the checkout lacks.
    """
    destination.mkdir(parents=True, exist_ok=True)
    listing = "".join(f"{name}\0" for name in names)
    with plain_repository(checkout, commit) as repository:

        def git(*arguments: str, text: str = "") -> Finished:
            place = [f"--git-dir={repository}", "--work-tree=."]
            return git_in_copy(destination, *place, *arguments, text=text)

        finished = git("read-tree", "HEAD")
        if not finished.status:
            finished = git("checkout-index", "--force", "-z", "--stdin", text=listing)
        if reports_full_disk(finished.errors):
            raise DiskFull(destination / names[0])
        if finished.status or "error:" in finished.errors:
            raise WheelkilnError(
                f"git can't give all files of the commit in {checkout}. If the clone is partial, "
                "fetch them with `git sparse-checkout disable`, or leave them out of `paths`.\n"
                + finished.errors.partition("\n")[0]
            )

        filters = git("check-attr", "--cached", "-z", "--stdin", "filter", text=listing).output
        # A partial clone may lack old trees. The commits before those still count.
        log = ["log", f"-{_COMMITS_READ}", "--topo-order", "--no-renames", "--name-only", "-z"]
        history = git(*log, "--format=tformat:/").output

    fields = filters.split("\0")
    for name, value in zip(fields[::3], fields[2::3], strict=False):
        if value == "lfs" and not _replace_pointer(destination / name, checkout / name):
            on_pointer(name)

    ages = _ages(history)
    return {name: ages.get(name, _COMMITS_READ + 1) for name in names}


def _replace_pointer(file: Path, in_checkout: Path) -> bool:
    """Put the checkout's file in place of an LFS pointer. Return False if it has another hash."""
    if file.is_symlink() or file.stat().st_size >= _LARGEST_LFS_POINTER:
        return True
    pointer = _LFS_POINTER.match(file.read_bytes())
    if not pointer:
        return True
    if not os.path.isfile(in_checkout) or file_digest(in_checkout) != pointer[1].decode():
        return False
    shutil.copyfile(in_checkout, file)
    return True


def _ages(history: str) -> dict[str, int]:
    """Return the position of each file's last commit, from a log in which `/` starts a commit."""
    ages: dict[str, int] = {}
    age = 0
    for field in history.split("\0"):
        if field == "/":
            age += 1
        else:
            ages.setdefault(field.removeprefix("\n"), age)
    return ages


def set_times(copy: Path, ages: Mapping[str, int]) -> None:
    """Date each file by its age in commits, which is 0 for an uncommitted file.

    git stores no times, and tools that go by them must regenerate what is stale. Within one
    commit, the kinds of file that generators write count as older.
    """
    # Before the build writes anything, and after whatever an earlier build kept.
    newest = time.time_ns() // _SECOND * _SECOND - _STEP
    for name, age in ages.items():
        kind = _OFTEN_GENERATED.get(os.path.splitext(name)[1], 0)
        moment = newest - _STEP * (age * _KINDS + kind)
        os.utime(os.path.join(copy, name), ns=(moment, moment), follow_symlinks=False)
