"""A build's inputs: the files that it can read, which are also those that outdate it."""

import codecs
import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import without_our_table
from wheelkiln.errors import WheelkilnError
from wheelkiln.repo.git import commit_of, current_branch, file_at, git
from wheelkiln.repo.paths import path_from
from wheelkiln.system.hashing import make_key

from . import file_copies
from .export import export, set_times
from .git_copy import copy_repository, shallow_commits
from .listing import Listing

_NOWHERE = ".outside-the-source"


class SourceTree:
    """The files of a listing that `patterns` match. Those start at the folder `project`.

    With `needs_all`, a missing submodule or LFS file among them is an error.
    """

    def __init__(
        self,
        listing: Listing,
        patterns: Sequence[str],
        project: str = "",
        *,
        has_git: bool = False,
        needs_all: bool = True,
    ) -> None:
        self.root = listing.root
        self._listing = listing
        self._filter = PathFilter(patterns)
        self._project = project
        self._needs_all = needs_all
        self.has_git = has_git
        # A pattern that names a submodule stands for all its files.
        self._whole = tuple(p for p in listing.commits if p and self._matches(p[:-1]))
        self._own_output = (f"{project}wheelhouse/", f"{project}.wheelkiln/")
        self.files = sorted(filter(self._is_input, listing.files))
        self.repositories = list(reversed(listing.commits)) if has_git else []
        """The prefixes of the repositories whose `.git` a copy holds, innermost first."""

        for name in filter(self._may_hold_inputs, listing.missing_submodules if needs_all else []):
            raise self._missing(f"the submodule {name}", "git submodule update --init --recursive")
        self._on_disk = {
            name: _as_git_would_store(self.root / name)
            for name in self.files
            if listing.files[name] is None
        }
        self.git_state = self._read_git_state()
        """A digest of what git answers in a copy. Other branches don't count."""

    @property
    def uncommitted(self) -> list[str]:
        """The inputs that differ from their commit, or are in none."""
        deleted = filter(self._is_input, self._listing.deleted)
        moved = filter(self._may_hold_inputs, self._listing.moved_submodules)
        return sorted([*self._on_disk, *deleted, *moved])

    @property
    def left_out(self) -> list[str]:
        """The files that are no inputs."""
        names = self._listing.files.keys() - set(self.files)
        return sorted(name for name in names if not name.startswith(self._own_output))

    def is_excluded(self, name: str) -> bool:
        """Return whether a pattern with `!` leaves a file out on purpose."""
        return self._filter.excludes(self.pattern_path(name))

    def pattern_path(self, name: str) -> str:
        """Return a file's path as a pattern must spell it."""
        return path_from(self._project, name)

    def commit_of(self, prefix: str) -> str | None:
        """Return the commit of the innermost repository that tracks files in a folder."""
        own = (file for name, file in self._listing.files.items() if name.startswith(prefix))
        around = [file.repository for file in own if file and prefix.startswith(file.repository)]
        return self._listing.commits[around[0]] if around else self._listing.commits.get(prefix)

    @cached_property
    def digest(self) -> str:
        """A digest of the files' names, modes and contents."""
        contents: dict[str, object] = {}
        for name in self.files:
            committed = self._listing.files[name]
            contents[name] = (committed.mode, committed.blob) if committed else self._on_disk[name]
        table = f"{self._project}pyproject.toml"
        if table in contents and not (self.root / table).is_symlink():
            contents[table] = os.fsdecode(without_our_table(self._read(table)))
        return make_key(contents)

    def copy_to(self, destination: Path) -> None:
        """Write the files, and git's state if that is an input.

        A committed file comes from git's objects, so that nothing else on the disk can enter.
        """
        destination.mkdir(parents=True, exist_ok=True)
        ages = self._export(destination) | dict.fromkeys(self._on_disk, 0)
        file_copies.copy_files(self.root, list(self._on_disk), destination)
        copied = {name: _as_git_would_store(destination / name) for name in self._on_disk}

        _cut_links(destination, self.files)
        for name in self.files:
            if os.path.basename(name) == "pyproject.toml":
                remove_bom(destination / name)
        set_times(destination, ages)

        for prefix in self.repositories:
            copy_repository(self.root / prefix, destination / prefix)
        if copied != self._on_disk or self._read_git_state() != self.git_state:
            raise WheelkilnError(f"{self.root} changed while it was being read. Run again.")

    def _export(self, destination: Path) -> dict[str, int]:
        """Write the committed files, and return how many commits ago each was changed."""
        by_repository = defaultdict(list)
        for name in self.files:
            if committed := self._listing.files[name]:
                by_repository[committed.repository].append(name.removeprefix(committed.repository))

        ages: dict[str, int] = {}
        for prefix, names in by_repository.items():
            commit, on_pointer = self._listing.commits[prefix], partial(self._on_pointer, prefix)
            known = export(self.root / prefix, commit, names, destination / prefix, on_pointer)
            ages |= {prefix + name: age for name, age in known.items()}
        return ages

    def _on_pointer(self, prefix: str, name: str) -> None:
        if self._needs_all:
            raise self._missing(f"the git LFS file {prefix}{name}", "git lfs pull")

    def _missing(self, what: str, command: str) -> WheelkilnError:
        return WheelkilnError(
            f"{what} is not checked out in {self.root}. Run `{command}`. If the build doesn't "
            'need it, leave it out, as in paths = ["**", "!FOLDER/**"].'
        )

    def _read(self, name: str) -> bytes:
        committed = self._listing.files[name]
        if not committed:
            return (self.root / name).read_bytes()
        prefix = committed.repository
        commit = self._listing.commits[prefix]
        return file_at(self.root / prefix, commit, name.removeprefix(prefix)) or b""

    def _read_git_state(self) -> str:
        states = []
        for checkout in (self.root / prefix for prefix in self.repositories):
            states += [
                commit_of(checkout, "HEAD"),
                current_branch(checkout),
                shallow_commits(checkout),
                git(checkout, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"),
                git(checkout, "ls-files", "-z", "--stage"),
            ]
        return make_key(states)

    def _matches(self, name: str) -> bool:
        return self._filter.matches(self.pattern_path(name))

    def _is_input(self, name: str) -> bool:
        if name.startswith(self._own_output):
            return False
        return self._matches(name) or (name.startswith(self._whole) and not self.is_excluded(name))

    def _may_hold_inputs(self, folder: str) -> bool:
        return self._filter.may_match_below(self.pattern_path(folder))


def remove_bom(file: Path) -> None:
    """Remove a pyproject.toml's byte order mark, which build backends refuse."""
    if file.is_file() and (content := file.read_bytes()).startswith(codecs.BOM_UTF8):
        file.write_bytes(content.removeprefix(codecs.BOM_UTF8))


def _cut_links(copy: Path, files: Sequence[str]) -> None:
    """Make each link that leaves the copy dangle, so that nothing is read or written through it."""
    top = copy.resolve()
    for name in files:
        link = os.path.join(top, name)
        if os.path.islink(link) and not Path(os.path.realpath(link)).is_relative_to(top):
            os.unlink(link)
            os.symlink(f"{_NOWHERE}/{os.path.basename(name)}", link)


def _as_git_would_store(path: Path) -> tuple[str, str]:
    """Return a file's mode and blob id, so that committing it leaves a digest as it was."""
    if path.is_symlink():
        target = os.fsencode(os.readlink(path))
        return "120000", hashlib.sha1(b"blob %d\0%b" % (len(target), target)).hexdigest()
    header = b"blob %d\0" % path.stat().st_size
    with path.open("rb") as file:
        blob = hashlib.file_digest(file, lambda: hashlib.sha1(header)).hexdigest()
    return "100755" if file_copies.is_executable(path) else "100644", blob
