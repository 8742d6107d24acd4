"""A package's folder with what surrounds it: the files above it, and git's state."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from wheelkiln.repo import tree
from wheelkiln.repo.git import commit_of, current_branch, git, git_line, git_paths
from wheelkiln.repo.git_copy import copy_repository, shallow_commits
from wheelkiln.repo.paths import changed_paths
from wheelkiln.system.hashing import make_key

EVERYTHING = "**"
"""Stands for all the surroundings, where it can't be told which of them a build read."""


def outermost_folder(package: Path, project: Path) -> Path:
    """Return the top of what is copied with a package: its checkout, and the project around it."""
    folders = [package, project] if package.is_relative_to(project) else [package]
    return min((_top_of(folder) for folder in folders), key=lambda top: len(top.parts))


def _top_of(folder: Path) -> Path:
    # A repository that tracks nothing here, such as one for a home folder, is not the package's.
    if not git_paths(folder, "ls-files"):
        return folder
    top = git_line(folder, "rev-parse", "--show-toplevel")
    if not top or not folder.is_relative_to(top):
        return folder
    superproject = git_line(folder, "rev-parse", "--show-superproject-working-tree")
    return _top_of(Path(superproject)) if superproject else Path(top)


class SourceTree:
    """The files below `root` that a copy holds, of which those in `subdirectory` are the package's.

    A *part* is a piece of the package's surroundings, named by its path from `root`: a file, the
    list of names in a folder (`csrc/`), or the state of a repository (`.git`).
    """

    def __init__(
        self, root: Path, subdirectory: str, cache: Path, warn: Callable[[str], None]
    ) -> None:
        self.root = root
        self._subdirectory = subdirectory
        self._prefix = f"{subdirectory}/" if subdirectory else ""
        self._cache = cache
        self.own_files = tree.list_files(root / subdirectory, cache, warn)
        """The package's files, from its own folder. Links that leave that folder are followed."""

    def own_hash(self, root: Path) -> str:
        """Return a digest of the package's files, as they are in `root` or in a copy of it."""
        return tree.hash_files(root / self._subdirectory, self.own_files)

    @cached_property
    def files(self) -> list[str]:
        """Every file to copy."""
        if not self._subdirectory:
            return self.own_files
        package = self.root / self._subdirectory
        own = tree.list_files(package, self._cache, _ignore, top=self.root)
        others = (
            name
            for name in tree.list_files(self.root, self._cache, _ignore)
            if not name.startswith(self._prefix) and "/wheelhouse/" not in name
        )
        # A link in the package may lead to a file that git ignores.
        linked = (self._real_name(package / name) for name in self.own_files)
        return sorted({*(self._prefix + name for name in own), *others, *filter(None, linked)})

    @cached_property
    def repositories(self) -> list[str]:
        """The folders that have a `.git` with a commit, innermost first. The root is `.`."""
        folders = (f for f in self._names_by_folder if os.path.lexists(self.root / f / ".git"))
        found = [folder for folder in folders if _is_checkout(self.root / folder)]
        return sorted(found, key=lambda folder: (-len(PurePosixPath(folder).parts), folder))

    @cached_property
    def parts(self) -> list[str]:
        """Every part of the package's surroundings."""
        folders = (f"{folder}/" for folder in self._names_by_folder)
        outside = (name for name in (*self.files, *folders) if not name.startswith(self._prefix))
        states = (os.path.normpath(f"{folder}/.git") for folder in self.repositories)
        return sorted([*outside, *states])

    def copy_to(self, destination: Path) -> None:
        """Copy the files and git's state."""
        # git reads every file that is as new as its index, and the build would seem to need it.
        earlier = time.time() - 2
        for name in self.files:
            # Another package's file may be unreadable, or be deleted meanwhile.
            excused = () if name.startswith(self._prefix) else (FileNotFoundError, PermissionError)
            with suppress(*excused):
                tree.copy_files(self.root, [name], destination)
                os.utime(destination / name, (earlier, earlier), follow_symlinks=False)
        for folder in self.repositories:
            copy_repository(self.root / folder, destination / folder)

    def digests(self, parts: Iterable[str], root: Path) -> dict[str, str]:
        """Return a digest of each part. Files are read in `root`, which may be a copy."""
        return {part: self._digest(part, root) for part in parts}

    def is_dirty(self, parts: Iterable[str]) -> bool:
        """Return whether any of these parts differs from what is committed."""
        return any(map(self._is_dirty, parts))

    def _digest(self, part: str, root: Path) -> str:
        if part == EVERYTHING:
            return make_key(self.digests(self.parts, root))
        if part.endswith("/"):
            return make_key(sorted(self._names_by_folder.get(part[:-1], ())))
        if is_git_state(part):
            return self._git_states.get(os.path.dirname(part) or ".", "")
        try:
            return tree.hash_files(root, [part]) if part in self._file_set else ""
        except (FileNotFoundError, PermissionError):
            return ""

    def _is_dirty(self, part: str) -> bool:
        if part == EVERYTHING:
            return bool(self._uncommitted)
        if is_git_state(part):
            return any(name.startswith(part.removesuffix(".git")) for name in self._uncommitted)
        return part in self._uncommitted or part in self._folders_with_other_names

    def read_git(self) -> None:
        """Ask git now, so that the answers belong to the files that are about to be copied."""
        _ = self._git_states

    @cached_property
    def _git_states(self) -> dict[str, str]:
        """A digest of what git says in each repository. Other branches don't count."""
        states = {}
        for folder in self.repositories:
            checkout, prefix = self.root / folder, "" if folder == "." else f"{folder}/"
            states[folder] = make_key(
                [commit_of(checkout, "HEAD"), current_branch(checkout), shallow_commits(checkout)],
                git(checkout, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"),
                git(checkout, "ls-files", "-z", "--stage"),
                sorted(name for name in self._uncommitted if name.startswith(prefix)),
            )
        return states

    @cached_property
    def _uncommitted(self) -> set[str]:
        """The files that are edited, new or deleted, apart from those that no copy holds."""
        names = (
            os.path.normpath(f"{folder}/{name}")
            for folder in self.repositories
            for name in changed_paths(self.root / folder, "HEAD", work_tree=True) or []
        )
        return {n for n in names if n in self._file_set or not os.path.lexists(self.root / n)}

    @cached_property
    def _folders_with_other_names(self) -> set[str]:
        """The folders, as parts, that have gained or lost a name since their commit."""
        committed = _names_by_folder(
            os.path.normpath(f"{folder}/{name}")
            for folder in self.repositories
            for name in git_paths(self.root / folder, "ls-tree", "-r", "--name-only", "HEAD") or []
        )
        now = self._names_by_folder
        return {
            f"{path.parent}/"
            for name in map(PurePosixPath, self._uncommitted)
            for path in (name, *name.parents[:-1])
            if (path.name in now.get(str(path.parent), ()))
            != (path.name in committed.get(str(path.parent), ()))
        }

    @cached_property
    def _file_set(self) -> set[str]:
        return set(self.files)

    @cached_property
    def _names_by_folder(self) -> dict[str, set[str]]:
        return _names_by_folder(self.files)

    def _real_name(self, path: Path) -> str | None:
        """Return the path from the root of the file that `path` leads to, if it is below it."""
        real = Path(os.path.realpath(path))
        is_inside = real.is_relative_to(self.root) and real.is_file()
        name = os.path.relpath(real, self.root)
        return name if is_inside and not name.startswith(self._prefix) else None


def is_git_state(part: str) -> bool:
    """Return whether a part is the state of a repository."""
    return os.path.basename(part) == ".git"


def _names_by_folder(files: Iterable[str]) -> dict[str, set[str]]:
    """Return the names in each folder that leads to one of the files. The root is `.`."""
    names: dict[str, set[str]] = {}
    for file in files:
        path = file
        while path:
            path, _, name = path.rpartition("/")
            names.setdefault(path or ".", set()).add(name)
    return names


def _is_checkout(folder: Path) -> bool:
    """Return whether git takes the folder for the top of a checkout that has a commit."""
    return git_line(folder, "rev-parse", "--show-prefix") == "" and bool(commit_of(folder, "HEAD"))


def _ignore(_warning: str) -> None:
    """Drop a warning, which was given already or is about another package."""
