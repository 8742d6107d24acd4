"""Turns any kind of source into a folder of files, from which each cell takes its own copy."""

import os
import shutil
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from wheelkiln.artifacts.manifest import FolderOrigin, GitOrigin, IndexOrigin, Origin, SdistOrigin
from wheelkiln.config.patches import Patch
from wheelkiln.config.sources import Folder, GitRef, Release, Sdist, SourceSpec
from wheelkiln.errors import WheelkilnError
from wheelkiln.repo import tree
from wheelkiln.repo.git import commit_of, git_paths
from wheelkiln.repo.git_copy import link_or_copy, unnoticed_by_git
from wheelkiln.repo.paths import changed_paths
from wheelkiln.repo.refs import resolve_ref, without_prompts
from wheelkiln.runtime.indexes import Indexes
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.system.log import Log, redact

from .patching import apply_patch
from .source_reads import mark_unread
from .source_tree import SourceTree, outermost_folder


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
        """A digest of the package's files, or of the whole archive."""
        return self.origin.hash

    @property
    def files(self) -> Sequence[str]:
        """The paths from `root` of the files that a copy holds."""
        return self.tree.files if self.tree else self.archived

    @property
    def parts(self) -> list[str]:
        """What a copy holds that `hash` doesn't cover. See `SourceTree`."""
        return self.tree.parts if self.tree else []

    def digests(self, parts: Sequence[str]) -> dict[str, str]:
        """Return a digest of each of these parts, as a copy would hold it."""
        return self.tree.digests(parts, self.snapshot or self.root) if self.tree else {}

    def origin_with(self, parts: Sequence[str]) -> Origin:
        """Return the origin of a wheel whose build read these parts too."""
        origin = self.origin
        is_clean = isinstance(origin, FolderOrigin) and origin.dirty is False
        if is_clean and self.tree and self.tree.is_dirty(parts):
            return msgspec.structs.replace(origin, dirty=True)
        return origin

    def stage(self, destination: Path, log: Log) -> Path:
        """Copy the source to `destination`, and return the folder to build in."""
        if self.snapshot:
            shutil.copytree(self.snapshot, destination, symlinks=True, copy_function=_copy_file)
        elif self.tree:
            self.tree.copy_to(destination)
        else:
            tree.copy_files(self.root, self.files, destination)
        if self.patches or self.inlines_links:
            self._edit(destination, log)
        mark_unread(destination, self.parts)
        return destination / self.subdirectory

    def _edit(self, copy: Path, log: Log) -> None:
        """Make our own changes to a copy. A version that comes from git stays as it is."""
        repositories = self.tree.repositories if self.tree else []
        with unnoticed_by_git([copy / folder for folder in repositories]):
            for patch in self.patches:
                log.write(f"applying {patch.name}")
                apply_patch(patch, self._patch_folders(patch, copy))
            if self.inlines_links and self.tree:
                tree.inline_links(copy / self.subdirectory)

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
    if "/.git/objects/" in file:
        link_or_copy(file, copy)
    else:
        shutil.copy2(file, copy)


class Sources:
    """Resolves each source once in a run, so that all its cells build the same files."""

    def __init__(
        self,
        cache: Cache,
        indexes: Indexes,
        warn: Callable[[str], None],
        pins: Mapping[str, str] = {},
        project: Path | None = None,
    ) -> None:
        self._project = project and project.resolve()
        self._pins = pins
        self._cache = cache
        self._indexes = indexes
        self._warn = warn
        self._lock = threading.Lock()
        self._known: dict[object, Source] = {}

    def get(self, spec: SourceSpec, log: Log) -> Source:
        """Return a source, downloading or checking it out if need be."""
        key = (type(spec), spec)
        with self._lock:
            if key not in self._known:
                self._known[key] = self._resolve(spec, log)
            return self._known[key]

    def frozen(self, source: Source, folder: Path) -> Source:
        """Return a source with a snapshot in `folder`, so that later cells don't see new edits."""
        files = source.tree
        if not files:
            return source

        def copy(into: Path) -> None:
            files.read_git()
            files.copy_to(into)
            if files.own_hash(into) != source.hash:
                package = source.root / source.subdirectory
                raise WheelkilnError(f"{package} changed while it was being read. Run again.")

        name = make_key(str(source.root), source.subdirectory, source.hash)[:24]
        return replace(source, snapshot=self._cache.made_once(folder / name, copy))

    def _resolve(self, spec: SourceSpec, log: Log) -> Source:
        match spec:
            case Folder(path):
                root = outermost_folder(path, self._project or path)
                return self._from_folder(root, os.path.relpath(path, root), _folder_origin(path))
            case Sdist(path):
                return self._from_archive(path, SdistOrigin)
            case Release():
                whole = self._from_archive(self._download(spec), IndexOrigin)
                _require_project(whole.root / spec.subdirectory, spec.subdirectory)
                return replace(whole, subdirectory=spec.subdirectory)
            case GitRef(url, ref, subdirectory):
                checkout = self._check_out(spec, log)
                origin = GitOrigin(hash="", url=url, ref=ref, commit=commit_of(checkout, "HEAD"))
                return self._from_folder(checkout, subdirectory, origin)

    def _from_folder(
        self, root: Path, subdirectory: str, origin: FolderOrigin | GitOrigin
    ) -> Source:
        """List and hash a package's files. The hash is filled into `origin`."""
        package = Path(os.path.normpath(root / subdirectory))
        _require_project(package)
        subdirectory = "/".join(package.relative_to(root).parts)
        files = SourceTree(root, subdirectory, self._cache.root, self._warn)
        origin.hash = files.own_hash(root)
        return Source(root, origin, subdirectory, tree=files)

    def _from_archive(self, archive: Path, kind: type[SdistOrigin | IndexOrigin]) -> Source:
        from .sdist_download import unpack_sdist

        sha256 = file_digest(archive)
        folder = self._cache.sources / f"unpacked-{sha256[:24]}"
        self._cache.made_once(folder, lambda into: unpack_sdist(archive, into))
        tops = list(folder.iterdir())
        root = tops[0] if len(tops) == 1 and tops[0].is_dir() else folder
        _require_project(root, archive.name)
        files = [
            os.path.relpath(os.path.join(parent, name), root)
            for parent, folders, names in os.walk(root)
            for name in (*names, *(f for f in folders if Path(parent, f).is_symlink()))
        ]
        return Source(root, kind(hash=sha256, file=archive.name), archived=sorted(files))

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


def _folder_origin(folder: Path) -> FolderOrigin:
    """Return a folder's commit and whether it differs from that commit. The hash is left empty."""
    commit = commit_of(folder, "HEAD")
    if not commit or not git_paths(folder, "ls-files"):
        return FolderOrigin(hash="", commit=None)
    is_dirty = changed_paths(folder, commit, work_tree=True) != []
    return FolderOrigin(hash="", commit=commit, dirty=is_dirty)


def _require_project(folder: Path, name: object = None) -> None:
    if not tree.is_package(folder):
        raise WheelkilnError(
            f"{name or folder} has no pyproject.toml or setup.py. Point the wheel's source at "
            "the folder that holds one."
        )
