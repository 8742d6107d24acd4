"""Turns any kind of source into a folder of files, from which each cell takes its own copy."""

import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelkiln.config.patches import Patch
from wheelkiln.config.sources import Folder, GitRef, Release, Sdist, SourceSpec
from wheelkiln.errors import WheelkilnError
from wheelkiln.indexes.settings import Indexes
from wheelkiln.repo.git import commit_of, resolve_ref, without_prompts
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.system.log import Log, redact
from wheelkiln.wheels.manifest import FolderOrigin, GitOrigin, IndexOrigin, Origin, SdistOrigin

from . import file_copies
from .git_copy import unnoticed_by_git
from .listing import Listing, list_folder, outermost_folder, prefix_of
from .patching import apply_patch
from .source_tree import SourceTree, remove_bom


@dataclass(frozen=True)
class Source:
    """The files of a source, and where they came from."""

    root: Path
    """The top of what is copied. The package is in its `subdirectory`."""
    origin: Origin
    """For the manifest."""
    subdirectory: str = ""
    archived: Sequence[str] = ()
    """An archive's files."""
    tree: SourceTree | None = None
    """The files of a folder or a checkout."""
    snapshot: Path | None = None
    """A copy of `tree` that nobody edits."""
    patches: Sequence[Patch] = ()
    inlines_links: bool = False
    """Whether links that leave the package become files, for a tool that packs only its folder."""

    @property
    def hash(self) -> str:
        """A digest of the files, or of the whole archive."""
        return self.origin.hash

    @property
    def files(self) -> Sequence[str]:
        """The paths from `root` of the files that a copy holds."""
        return self.tree.files if self.tree else self.archived

    @property
    def git_state(self) -> str:
        """A digest of what git answers in a copy."""
        return self.tree.git_state if self.tree else ""

    def stage(self, destination: Path, log: Log) -> Path:
        """Copy the source to `destination`, and return the folder to build in."""
        if self.snapshot:
            shutil.copytree(self.snapshot, destination, symlinks=True, copy_function=_copy_file)
        elif self.tree:
            self.tree.copy_to(destination)
        else:
            file_copies.copy_files(self.root, self.files, destination)
            remove_bom(destination / self.subdirectory / "pyproject.toml")

        if self.patches or self.inlines_links:
            # A version that comes from git must stay as it is.
            repositories = self.tree.repositories if self.tree else []
            with unnoticed_by_git([destination / folder for folder in repositories]):
                for patch in self.patches:
                    log.write(f"applying {patch.name}")
                    apply_patch(patch, self._patch_folders(patch, destination))
                if self.inlines_links and self.tree:
                    file_copies.inline_links(destination / self.subdirectory)
        return destination / self.subdirectory

    def _patch_folders(self, patch: Patch, copy: Path) -> list[Path]:
        """Return the folders that a patch's paths may start at, the likeliest first."""
        package = copy / self.subdirectory
        # `git diff` writes paths from the top of the repository, wherever it is run.
        names_package = os.fsencode(f" b/{self.subdirectory}/") in patch.content
        if isinstance(self.origin, FolderOrigin) and not names_package:
            return list(dict.fromkeys([package, copy]))
        return list(dict.fromkeys([copy, package]))


def _copy_file(file: str, copy: str) -> None:
    process.check_cancelled()
    shutil.copy2(file, copy)


def files_below(root: Path) -> list[str]:
    """Return the paths of the files and links in an unpacked archive."""
    return sorted(
        os.path.relpath(os.path.join(parent, name), root)
        for parent, folders, names in os.walk(root)
        for name in (*names, *(f for f in folders if Path(parent, f).is_symlink()))
    )


class Sources:
    """Resolves each source once in a run, so that all its cells build the same files."""

    def __init__(
        self, cache: Cache, indexes: Indexes, project: Path, pins: Mapping[str, str] = {}
    ) -> None:
        self._project = project.resolve()
        self._pins = pins
        self._cache = cache
        self._indexes = indexes
        self._lock = threading.Lock()
        self._known: dict[object, Source] = {}
        self._listings: dict[tuple[Path, str], Listing] = {}

    def get(
        self, spec: SourceSpec, log: Log, paths: Sequence[str] = ("**",), *, has_git: bool = True
    ) -> Source:
        """Return a source, downloading or checking it out if need be.

        Of a folder, it holds what `paths` matches, and `.git` if `has_git`.
        """
        key = (type(spec), spec, tuple(paths), has_git)
        with self._lock:
            if key not in self._known:
                self._known[key] = self._resolve(spec, log, paths, has_git)
            return self._known[key]

    def of_project(
        self, paths: Sequence[str], *, has_git: bool = False, needs_all: bool = True
    ) -> Source:
        """Return the files that `paths` matches, with the project's root as the subdirectory."""
        key = (tuple(paths), has_git, needs_all)
        with self._lock:
            if key not in self._known:
                self._known[key] = self._from_folder(self._project, paths, has_git, needs_all)
            return self._known[key]

    def frozen(self, source: Source, folder: Path) -> Source:
        """Return a source with a snapshot in `folder`, so that later cells don't see new edits."""
        if not source.tree:
            return source
        name = make_key(str(source.root), source.hash, source.git_state)[:24]
        return replace(source, snapshot=self._cache.made_once(folder / name, source.tree.copy_to))

    def _resolve(self, spec: SourceSpec, log: Log, paths: Sequence[str], has_git: bool) -> Source:
        match spec:
            case Folder(path):
                _require_project(path)
                return self._from_folder(path, paths, has_git, needs_all=True)
            case Sdist(path):
                return self._from_archive(path, SdistOrigin)
            case Release():
                whole = self._from_archive(self._download(spec), IndexOrigin)
                _require_project(whole.root / spec.subdirectory, spec.subdirectory)
                return replace(whole, subdirectory=spec.subdirectory)
            case GitRef(url, ref, subdirectory):
                checkout = self._check_out(spec, log)
                _require_project(checkout / subdirectory)
                # git has checked out every submodule that the repository asks for.
                listing = list_folder(checkout, self._cache.root)
                files = SourceTree(listing, ["**"], has_git=True, needs_all=False)
                origin = GitOrigin(hash=files.digest, url=url, ref=ref, commit=files.commit_of(""))
                return Source(checkout, origin, "/".join(Path(subdirectory).parts), tree=files)

    def _from_folder(
        self, folder: Path, paths: Sequence[str], has_git: bool, needs_all: bool
    ) -> Source:
        root = outermost_folder(folder, self._project)
        prefix = prefix_of(folder, root)
        if (root, prefix) not in self._listings:
            self._listings[root, prefix] = list_folder(root, self._cache.root, prefix)

        if self._project.is_relative_to(root):
            project = prefix_of(self._project, root)
        else:
            # `paths` describes the project's own repository.
            project, paths, has_git = prefix, ["**"], True
        listing = self._listings[root, prefix]
        files = SourceTree(listing, paths, project, has_git=has_git, needs_all=needs_all)

        commit = files.commit_of(prefix)
        is_dirty = bool(files.uncommitted) if commit else None
        origin = FolderOrigin(hash=files.digest, commit=commit, dirty=is_dirty)
        return Source(root, origin, prefix.rstrip("/"), tree=files)

    def _from_archive(self, archive: Path, kind: type[SdistOrigin | IndexOrigin]) -> Source:
        from .sdist_download import unpack_sdist

        sha256 = file_digest(archive)
        folder = self._cache.sources / f"unpacked-{sha256[:24]}"
        self._cache.made_once(folder, lambda into: unpack_sdist(archive, into))
        tops = list(folder.iterdir())
        root = tops[0] if len(tops) == 1 and tops[0].is_dir() else folder
        _require_project(root, archive.name)
        return Source(root, kind(hash=sha256, file=archive.name), archived=files_below(root))

    def _download(self, release: Release) -> Path:
        from .sdist_download import download_sdist

        indexes = self._indexes
        key = make_key(
            release[:2], redact(f"{indexes.default} {indexes.extra} {indexes.find_links}")
        )
        folder = self._cache.sources / f"{release.name}-{key[:16]}"
        self._cache.made_once(folder, lambda into: download_sdist(release, indexes, into))
        return next(folder.iterdir())

    def _check_out(self, spec: GitRef, log: Log) -> Path:
        env = without_prompts()
        commit = self._pins.get(f"{spec.url}@{spec.ref}") or resolve_ref(spec.url, spec.ref, log)

        def clone(folder: Path) -> None:
            def git(*arguments: str) -> None:
                what = f"fetching {spec.url} at {spec.ref}"
                process.run(["git", *arguments], log, what, env=env, cwd=folder)

            git("clone", "--quiet", "--no-checkout", "--", spec.url, ".")
            if not commit_of(folder, commit):
                git("fetch", "--quiet", "origin", spec.ref)
            git("checkout", "--quiet", "--detach", commit)
            # A repository on this disk may have its submodules there too; a remote one may not.
            local = spec.url.startswith(("/", "file://"))
            allow = ["-c", "protocol.file.allow=always"] if local else []
            git(*allow, "submodule", "update", "--quiet", "--init", "--recursive")

        folder = self._cache.sources / f"git-{make_key(spec.url, spec.ref, commit)[:24]}"
        is_old = folder.exists()
        self._cache.made_once(folder, clone)
        if is_old and commit != spec.ref:
            # A commit that was checked out before may have been tagged since.
            argv = ["git", "fetch", "--quiet", "--force", "--prune", "--no-recurse-submodules"]
            with self._cache.locked(folder):
                argv += ["origin", "refs/tags/*:refs/tags/*"]
                process.run(argv, log, f"fetching the tags of {spec.url}", env=env, cwd=folder)
        return folder


def _require_project(folder: Path, name: object = None) -> None:
    if not file_copies.is_package(folder):
        raise WheelkilnError(
            f"{name or folder} has no pyproject.toml or setup.py. Point the wheel's source at "
            "the folder that holds one."
        )
