"""Lists a folder's files: those of its commit, with its uncommitted changes laid over them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wheelkiln.config.limits import check_folder_depth
from wheelkiln.repo.git import commit_of, git_line, git_paths
from wheelkiln.repo.paths import SUBMODULE_MODE, differences

from .git_copy import unreadable

# Left by earlier builds. A stale extension module would be packaged in place of the new one.
_LEFTOVER = re.compile(
    r"(?:^|/)(?:\.git|\.nox|\.tox|\.wheelkiln|__pycache__|\.\w+_cache|[^/]+\.egg-info)(?:/|$)"
    r"|(?:^|/)(?:wheelhouse(?:/|$)|dist/[^/]+\.(?:whl|tar\.gz)$|build/(?:lib|temp|bdist)[.-]"
    r"|build/lib/)|\.(?:cpython-[^/]+|abi3)\.so$"
)


class Committed(NamedTuple):
    """A file that is as its repository's commit has it."""

    repository: str
    """The prefix of that repository."""
    mode: str
    blob: str


@dataclass
class Listing:
    """The files below `root`, by their paths from it. A *prefix* is empty, or ends in a slash."""

    root: Path
    cache: Path
    files: dict[str, Committed | None] = field(default_factory=dict)
    """None for a file that only the disk has, or that is edited there."""
    commits: dict[str, str] = field(default_factory=dict)
    """The commit of each repository, by its prefix, outermost first."""
    deleted: list[str] = field(default_factory=list)
    moved_submodules: list[str] = field(default_factory=list)
    """Those that are not at the commit which their parent records."""
    missing_submodules: list[str] = field(default_factory=list)

    def add_folder(self, prefix: str) -> None:
        """Add a checkout with its submodules, or else a plain folder."""
        folder = self.root / prefix
        has_git = os.path.lexists(folder / ".git")
        if has_git and git_line(folder, "rev-parse", "--show-prefix") == "":
            self._add_checkout(prefix)
        else:
            check_folder_depth(prefix)
            if not (prefix and (folder == self.cache or (folder / "pyvenv.cfg").exists())):
                for name in os.listdir(folder):
                    self._add_untracked(prefix + name)

    def _add_checkout(self, prefix: str) -> None:
        folder = self.root / prefix
        commit = commit_of(folder, "HEAD")
        if commit:
            self.commits[prefix] = commit
            entries = git_paths(folder, "ls-tree", "-r", commit)
            changed = differences(folder, commit, work_tree=True)
        else:
            names = git_paths(folder, "ls-files", "--cached", "--others", "--exclude-standard")
            entries, changed = [], dict.fromkeys(names or [], False)
        if entries is None or changed is None:
            raise unreadable(folder)

        new = set(changed)
        for entry in entries:
            description, _, name = entry.partition("\t")
            mode, _, blob = description.split()
            check_folder_depth(name)
            new.discard(name)
            # Python rewrites bytecode that was committed by mistake.
            is_changed = name in changed and "__pycache__/" not in name
            if is_changed and not _is_there(folder, name):
                self.deleted.append(prefix + name)
            elif mode == SUBMODULE_MODE:
                self._add_submodule(prefix + name, blob)
            elif not is_changed:
                self.files[prefix + name] = Committed(prefix, mode, blob)
            elif _is_file_or_link(folder / name):
                self.files[prefix + name] = None
            else:
                self.deleted.append(prefix + name)
        self._add_new_files(prefix, sorted(new))

    def _add_submodule(self, name: str, recorded: str) -> None:
        if not os.path.lexists(self.root / name / ".git"):
            self.missing_submodules.append(name)
            return
        self.add_folder(f"{name}/")
        if self.commits.get(f"{name}/") != recorded:
            self.moved_submodules.append(name)

    def _add_new_files(self, prefix: str, names: list[str]) -> None:
        marks = (name for name in names if name.endswith("/pyvenv.cfg"))
        environments = [name.removesuffix("pyvenv.cfg") for name in marks]
        not_source = (os.path.relpath(self.cache, self.root / prefix) + "/", *environments)
        for name in names:
            if not name.startswith(not_source):
                self._add_untracked(prefix + name.rstrip("/"))

    def _add_untracked(self, name: str) -> None:
        if _LEFTOVER.search(name):
            return
        check_folder_depth(name)
        if _is_file_or_link(self.root / name):
            self.files[name] = None
        elif (self.root / name).is_dir():
            self.add_folder(f"{name}/")
            if f"{name}/" in self.commits:
                self.moved_submodules.append(name)


def list_folder(root: Path, cache: Path, needed: str = "") -> Listing:
    """List the files below `root`. The folder with the prefix `needed` counts even if ignored."""
    listing = Listing(root, cache)
    listing.add_folder("")
    is_listed = any(name.startswith(needed) for name in listing.files)
    if needed and not is_listed and (root / needed).is_dir():
        listing.add_folder(needed)
    return listing


def list_files(folder: Path, cache: Path) -> list[str]:
    """Return the files that are on the disk below any folder, and that git doesn't ignore."""
    folder = folder.resolve()
    top = outermost_folder(folder, folder)
    prefix = prefix_of(folder, top)
    files = list_folder(top, cache, prefix).files
    names = (name.removeprefix(prefix) for name in files if name.startswith(prefix))
    return sorted(name for name in names if os.path.lexists(folder / name))


def prefix_of(folder: Path, top: Path) -> str:
    """Return a folder's path from `top` with a final slash, or nothing for `top` itself."""
    return "".join(f"{part}/" for part in folder.relative_to(top).parts)


def outermost_folder(package: Path, project: Path) -> Path:
    """Return the top of what is copied with a package: its checkout, and the project around it."""
    folders = [package, project] if package.is_relative_to(project) else [package]
    return min((_top_of(folder) for folder in set(folders)), key=lambda top: len(top.parts))


def _top_of(folder: Path) -> Path:
    # A repository that tracks nothing here, such as one for a home folder, is not the package's.
    if not git_paths(folder, "ls-files"):
        return folder
    top = git_line(folder, "rev-parse", "--show-toplevel")
    if not top or not folder.is_relative_to(top):
        return folder
    superproject = git_line(folder, "rev-parse", "--show-superproject-working-tree")
    return _top_of(Path(superproject)) if superproject else Path(top)


def _is_there(checkout: Path, name: str) -> bool:
    """Return whether a path exists as git sees it, which is never beyond a link."""
    parent = (checkout / name).parent
    is_direct = os.path.realpath(parent) == str(checkout.resolve() / os.path.dirname(name))
    return is_direct and os.path.lexists(checkout / name)


def _is_file_or_link(path: Path) -> bool:
    return path.is_symlink() or path.is_file()
