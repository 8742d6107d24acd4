"""Finds and reads a project's version: in the working tree, at a commit, or in git's tags."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from packaging.version import InvalidVersion, Version

from wheelkiln.config.decode import value_at
from wheelkiln.config.project import Project
from wheelkiln.config.release import PUBLISH_TABLE, released_wheels
from wheelkiln.config.schema import Publish
from wheelkiln.config.sources import own_folder
from wheelkiln.errors import ConfigError

from .backends import backend_version
from .backends.base import PackageFolder, StatedVersion, UnreadableVersion
from .backends.native import read_cargo
from .backends.setuptools import SetupScript, SetuptoolsProject
from .git import checkout_root, git, git_line
from .snapshot import Snapshot
from .static_eval.statements import Constants

_PYTHON_NAMES = (
    *("__version__", "VERSION", "version"),
    *("__version_info__", "VERSION_INFO", "version_info"),
)


class VersionFile(msgspec.Struct, frozen=True):
    """Where a project's version was found. Paths are relative to the project's root."""

    path: str
    """The file that states the version, which is also what this object prints as."""
    inputs: tuple[str, ...]
    """Every file of the repository that was read to find the version."""
    folder: str
    """The folder of the package that carries the version."""
    named: str
    """The value of `version-file`, or an empty string."""

    def __str__(self) -> str:
        return self.path


def project_version(project: Project) -> Version:
    """Return the version for the template field `{version}`."""
    file = find_version_file(project)
    if version := read_version(project.root, file) if file else last_tagged_version(project.root):
        return version
    raise ConfigError(
        f"a template uses the version, and none is found. Set {PUBLISH_TABLE}.version-file."
    )


def find_version_file(project: Project) -> VersionFile | None:
    """Return where the working tree states the version, or None if it comes from git's tags."""
    table, files = project.config.publish or Publish(), Snapshot(project.root)
    named = table.version_file
    if named and not files.is_file(files.root / named):
        raise ConfigError(
            f"{PUBLISH_TABLE}.version-file: there is no file {named}. Correct the path."
        )
    wheels = [project.config.wheels[name] for name in released_wheels(project, table)]
    folder = files.name((own_folder(project, wheels[0]) if wheels else None) or files.root)
    found = _read(files, folder, named)
    if found is None:
        return None
    top, paths = checkout_root(files.root) or files.root, map(Path.resolve, files.files_read)
    inputs = tuple(files.name(path) for path in paths if path.is_relative_to(top))
    return VersionFile(named or files.name(found.file), inputs, folder, named)


def read_version(root: Path, file: VersionFile) -> Version:
    """Return the version in the working tree."""
    found = _read(Snapshot(root), file.folder, file.named)
    assert found, "find_version_file returns None for a version that comes from tags"
    return found.version


def version_at(root: Path, commit: str, file: VersionFile) -> Version | None:
    """Return the version at a commit, by that commit's own settings, or None if it is unknown."""
    files = Snapshot(root, commit)
    with suppress(ConfigError):
        table = value_at(PackageFolder(files, files.root).document, PUBLISH_TABLE)
        named = str(value_at(table, "version-file") or "")
        try:
            found = _read(files, file.folder, named)
            # A version from tags is believed, once there is a table that releases by it.
            needs_key = not found and table is None
        except UnreadableVersion:
            found, needs_key = None, True

        if needs_key and file.named and not named:
            # The key was added since then, because the backend's settings don't lead to the file.
            found = _read(files, file.folder, file.named)
        return found.version if found else None
    return None


def _read(files: Snapshot, folder: str, named: str) -> StatedVersion | None:
    """Return the version of the package in `folder`. `named` is the value of `version-file`."""
    file = Path(os.path.normpath(files.root / named))
    if file.name == "pyproject.toml":
        return backend_version(PackageFolder(files, file.parent))
    package = PackageFolder(files, files.root / folder)
    if not named:
        return backend_version(package)
    return _as_the_backend_reads(package, file) or version_in_file(package, file)


def _as_the_backend_reads(package: PackageFolder, file: Path) -> StatedVersion | None:
    """Return the backend's version if the backend reads `file` to find it.

    The backend's settings then say which of the file's values is the version.
    """
    try:
        found = backend_version(package)
    except UnreadableVersion as error:
        if error.file == package.files.name(file):
            raise
        return None
    # A local part, such as `+cpu`, names one build and not the release.
    if found and file in package.files.files_read and not found.version.local:
        return found
    return None


def version_in_file(package: PackageFolder, file: Path) -> StatedVersion:
    """Return the version in a file by the usual conventions, when no backend says how."""
    match file.suffix.lower():
        case ".py":
            script = SetupScript(package, file)
            return (script.version() if script.calls else None) or _in_module(package, file)
        case ".toml":
            for key in ("project.version", "tool.poetry.version"):
                if text := value_at(package.toml(file), key):
                    return package.stated(str(text), file)
            return read_cargo(package, file)
        case ".cfg":
            project = SetuptoolsProject(PackageFolder(package.files, file.parent), file.name)
            return project.cfg_version() or package.stated(None, file)
    return _in_plain_text(package, file)


def _in_module(package: PackageFolder, file: Path) -> StatedVersion:
    constants = Constants(package.syntax_tree(file))
    name = next(filter(constants.may_have, _PYTHON_NAMES), None)
    value = package.known(constants.value_of(name), name, file) if name else None
    if isinstance(value, tuple):
        value = ".".join(str(part) for part in value if part not in (None, ""))
    return package.stated(value, file)


def _in_plain_text(package: PackageFolder, file: Path) -> StatedVersion:
    lines = [line.partition("#")[0].strip() for line in package.text(file).splitlines()]
    lines = [line for line in lines if line]
    if len(lines) > 1:
        raise package.error(file, "it has more than one line that is not a comment")
    text = re.sub(r"(?i)^_*version_*\s*[=:]\s*", "", "".join(lines)).strip("\"'")
    return package.stated(text, file)


def version_in_tag(tag: str) -> Version | None:
    """Return the version in a tag such as `1.2`, `v1.2`, `release/1.2` or `my-ops-v1.2`."""
    for start in re.finditer(r"(?:^|(?<=[-_/@]))[vV]?\d", tag):
        with suppress(InvalidVersion):
            return Version(tag[start.start() :])
    return None


def tagged_versions(root: Path, commit: str) -> dict[Version, str]:
    """Return the tags of exactly this commit, by the version that each names."""
    tags = (git(root, "tag", "--points-at", commit) or "").split()
    return {version: tag for tag in tags if (version := version_in_tag(tag))}


def last_tagged_version(root: Path) -> Version | None:
    """Return the version of the nearest tag at or before HEAD."""
    tag = git_line(root, "describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*")
    return max(tagged_versions(root, f"refs/tags/{tag}^{{commit}}"), default=None) if tag else None
