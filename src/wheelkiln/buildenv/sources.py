"""Turns any kind of source into a folder of files, from which each cell takes its own copy."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from wheelkiln.artifacts.manifest import FolderOrigin, GitOrigin, IndexOrigin, Origin, SdistOrigin
from wheelkiln.config.sources import Folder, GitRef, Release, Sdist, SourceSpec
from wheelkiln.errors import WheelkilnError
from wheelkiln.repo import tree
from wheelkiln.repo.git import commit_of, git_line, git_paths
from wheelkiln.repo.paths import changed_paths
from wheelkiln.repo.refs import resolve_ref, without_prompts
from wheelkiln.runtime.indexes import Indexes
from wheelkiln.system import process
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.hashing import file_digest, make_key
from wheelkiln.system.log import Log, redact

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_ASKS_GIT = re.compile(
    rb"setuptools.scm|hatch.vcs|versioneer|versioningit|dunamai|dynamic.versioning|git.versioning"
    rb"|git\W{1,5}(?:describe|rev-parse)"
)


@dataclass(frozen=True)
class Source:
    """The files of a source, and where they came from."""

    root: Path
    files: list[str]
    origin: Origin
    """For the manifest."""
    subdirectory: str = ""
    git_state: tuple[str, str] | None = None
    """The commit and its description, if the build takes its version from git."""
    snapshot: Path | None = None
    """A copy of the files that nobody edits, if `root` is the user's."""

    @property
    def hash(self) -> str:
        """A digest of the source's files."""
        return self.origin.hash

    def stage(self, destination: Path, log: Log) -> Path:
        """Copy the source to `destination`, and return the folder to build in."""
        if self.git_state:
            clone = [
                "git",
                "clone",
                "--quiet",
                "--no-checkout",
                "--",
                str(self.root),
                str(destination),
            ]
            process.run(clone, log, "copying the git history")
        tree.copy_files(self.snapshot or self.root, self.files, destination)
        if self.git_state:
            reset = ["git", "reset", "--quiet", self.git_state[0]]
            process.run(reset, log, "copying the git history", cwd=destination)
        return destination / self.subdirectory


class Sources:
    """Resolves each source once in a run, so that all its cells build the same files."""

    def __init__(
        self,
        cache: Cache,
        indexes: Indexes,
        warn: Callable[[str], None],
        pins: Mapping[str, str] = {},
    ) -> None:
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
        if not isinstance(source.origin, FolderOrigin):
            return source

        def copy(into: Path) -> None:
            tree.copy_files(source.root, source.files, into)
            if tree.hash_files(into, source.files) != source.hash:
                raise WheelkilnError(f"{source.root} changed while it was being read. Run again.")

        return replace(source, snapshot=self._cache.made_once(folder / source.hash[:24], copy))

    def _resolve(self, spec: SourceSpec, log: Log) -> Source:
        match spec:
            case Folder(path):
                return self._from_folder(path, "", _folder_origin(path))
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
        """List and hash a folder's files. The hash is filled into `origin`."""
        project = root / subdirectory
        _require_project(project)
        git_state = None
        texts = (file.read_bytes() for name in _BUILD_FILES if (file := project / name).is_file())
        if origin.commit and any(map(_ASKS_GIT.search, texts)):
            # git would call a copy of a mere subfolder dirty.
            root = Path(git_line(project, "rev-parse", "--show-toplevel") or root)
            subdirectory = os.path.relpath(project, root)
            described = git_line(root, "describe", "--tags", "--always", "--long", "--dirty")
            git_state = origin.commit, described or ""
            if isinstance(origin, FolderOrigin):
                # The whole repository enters the build, so an edit anywhere in it counts.
                origin = _folder_origin(root)
        files = tree.list_files(root, self._cache.root, self._warn)
        origin.hash = tree.hash_files(root, files)
        return Source(root, files, origin, subdirectory, git_state)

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
        return Source(root, sorted(files), kind(hash=sha256, file=archive.name))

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
        return self._cache.made_once(folder, clone)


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
