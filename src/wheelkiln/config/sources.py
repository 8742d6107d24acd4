"""Parses a wheel's `source`, without using the network."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from wheelkiln.errors import ConfigError

from .decode import read_pyproject
from .globs import escape
from .project import Project, project_name
from .schema import Wheel

_ARCHIVE_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")
_RELEASE = re.compile(
    r"([A-Za-z0-9][\w.-]*)\s*==\s*(\w[\w.!+-]*)(?:#subdirectory=((?:\w[\w.-]*/?)+))?"
)
# A backend that misses one of these may build another wheel, with no error. For the licences, see
# https://setuptools.pypa.io/en/latest/references/keywords.html#keyword-license-files
_READ_BY_BACKENDS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in"),
    *("README*", "LICEN[CS]E*", "COPYING*", "NOTICE*", "AUTHORS*"),
)
_FORMS = 'a folder, an sdist, "name==version" or "git+URL@ref"'


class Folder(NamedTuple):
    path: Path


class Sdist(NamedTuple):
    """An archive on this machine."""

    path: Path


class Release(NamedTuple):
    """A version whose sdist is downloaded from a package index."""

    name: str
    version: str
    subdirectory: str = ""


class GitRef(NamedTuple):
    url: str
    ref: str
    subdirectory: str


SourceSpec = Folder | Sdist | Release | GitRef


def parse_source(text: str, root: Path, where: str) -> SourceSpec:
    """Return what a `source` string names. Relative paths start at `root`."""
    if text.startswith("git+"):
        return _parse_git(text.removeprefix("git+"), root, where)
    path = root / Path(text).expanduser() if text.startswith("~/") else root / text
    if path.is_dir():
        return Folder(path.resolve())
    if text.endswith(_ARCHIVE_SUFFIXES) and "://" not in text:
        if not path.is_file():
            raise ConfigError(f"{where}: there is no file {path}.")
        return Sdist(path.resolve())
    if release := _RELEASE.fullmatch(text.strip()):
        return Release(release[1], release[2], (release[3] or "").strip("/"))
    shown = re.sub(r"(?<=://)[^/]*@", "***@", text)
    raise ConfigError(f"{where}: {shown!r} is not a folder in {root}. A source is {_FORMS}.")


def guess_name(spec: SourceSpec) -> str:
    """Return a name for the wheel of a `--source` that was given without one."""
    match spec:
        case Release(name, _, subdirectory):
            return project_name(Path(subdirectory), {}) if subdirectory else name
        case Folder(path):
            return project_name(path, read_pyproject(path))
        case Sdist(path):
            return project_name(Path(re.split(r"-\d|\.tar|\.tgz|\.zip", path.name)[0]), {})
        case GitRef(url, _, subdirectory):
            return project_name(Path(subdirectory or url.removesuffix(".git")), {})


def input_paths(project: Project, wheel: Wheel, source: SourceSpec) -> list[str]:
    """Return the patterns of a wheel's inputs: what it can read, and what selects and outdates it.

    They start at the project's root.
    """
    root = project.root.resolve()
    if isinstance(source, Folder) and wheel.paths is None:
        return ["**"]
    patterns = []
    if isinstance(source, Folder):
        folder = escape(os.path.relpath(source.path, root))
        patterns = [f"{folder}/{name}" for name in _READ_BY_BACKENDS]
    elif isinstance(source, Sdist):
        patterns = [escape(os.path.relpath(source.path, root))]
    named = filter(None, [*wheel.patches, wheel.build_constraints])
    files = (os.path.relpath(root / path, root) for path in named)
    return [*patterns, *(wheel.paths or []), *map(escape, files)]


def own_folder(project: Project, wheel: Wheel) -> Path | None:
    """Return a wheel's source folder if it is the project's own code.

    A download, a submodule and a folder outside the project give None.
    """
    root = project.root.resolve()
    folder = (root / wheel.source).resolve()
    if not (folder.is_dir() and folder.is_relative_to(root)):
        return None
    between = [path for path in (folder, *folder.parents) if root in path.parents]
    return None if any((path / ".git").exists() for path in between) else folder


def _parse_git(text: str, root: Path, where: str) -> GitRef:
    location, _, subdirectory = text.partition("#subdirectory=")
    if re.match(r"https?://[^/]*@|\w+://[^/:@]*:[^/@]*@", location):
        raise ConfigError(
            f"{where} holds credentials, which would reach logs and the manifest. "
            "Give them to git through a credential helper or ~/.netrc."
        )
    # The user name in `ssh://git@host/…` or `git@host:…` is not a ref.
    server = re.match(r"\w+://[^/]*|[^/@]+@[^/:]+:|", location)
    assert server
    path, _, ref = location[server.end() :].partition("@")
    url = server[0] + path if server[0] else str(root / path)
    if not path or ref.startswith("-") or ".." in Path(subdirectory).parts:
        raise ConfigError(f'{where}: write a git source as "git+URL@ref[#subdirectory=FOLDER]".')
    return GitRef(url, ref or "HEAD", subdirectory.strip("/"))
