"""Chooses the `version-file` of a project: the file whose version its build gives."""

import ast
import re
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import ConfigError
from wheelkiln.repo.backends import backend_version
from wheelkiln.repo.backends.base import PackageFolder, UnreadableVersion, is_git_plugin
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.repo.version_file import version_in_file

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_TAG_SETTINGS = ("use_scm_version", "scm", "vcs", "poetry-dynamic-versioning")
_USUAL_NAME = re.compile(r"(?i)_*(?:version|about|init|meta(?:data)?|package_info)_*(?:\.\w+)?")


def choose_version_file(root: Path, files: list[str], notes: list[str]) -> str | None:
    """Return the file's path, an empty string if the version comes from tags, or else None.

    What the user should check is added to `notes`.
    """
    snapshot = Snapshot(root)
    package = PackageFolder(snapshot, snapshot.root)
    try:
        found = backend_version(package)
    except UnreadableVersion as error:
        file = _file_named_by(package, error.file, files)
        if file:
            notes.append(f"{error.file} computes its version, from {file}: check that they agree")
        else:
            notes.append(f"there is no publish table, because {error}")
        return file
    if found is None and _uses_tags(package):
        return ""
    if found is None:
        notes.append(
            "the build reads its version from no file, so there is no publish table. "
            f"An empty [{PUBLISH_TABLE}] releases the commits that have a version's tag"
        )
        return None
    return snapshot.name(found.file)


def _uses_tags(package: PackageFolder) -> bool:
    """Return whether the build files name a plug-in that makes the version from git's tags."""
    texts = (package.files.read(package.folder / name) or b"" for name in _BUILD_FILES)
    words = re.findall(r"[\w-]+", b" ".join(texts).decode("latin-1"))
    return any(is_git_plugin(word) or word in _TAG_SETTINGS for word in words)


def _file_named_by(package: PackageFolder, script: str, files: list[str]) -> str | None:
    """Return the version file that a Python file names, if there is no doubt which it is.

    A file that only passes the version on, as an `__init__.py` may, leads to those that it names.
    """
    usual = [file for file in files if _USUAL_NAME.fullmatch(Path(file).name)]
    by_version: dict[Version, str] = {}
    reached = [script]
    for current in reached:
        words = _path_words(package, current)
        for file in usual:
            if file in reached or not words.issuperset(file.split("/")):
                continue
            if version := _version_in(package, package.folder / file):
                # Of files with one version, the last is kept, so `__init__.py` gives way.
                by_version[version] = file
            else:
                reached.append(file)
    return by_version.popitem()[1] if len(by_version) == 1 else None


def _path_words(package: PackageFolder, file: str) -> set[str]:
    """Return the file and folder names that a Python file's strings and imports could stand for."""
    if not file.endswith(".py"):
        return set()

    words = {"src", *Path(file).parent.parts}
    with suppress(UnreadableVersion):
        for node in ast.walk(package.syntax_tree(package.folder / file)):
            match node:
                case ast.Constant(str(text)):
                    words.update(text.split("/"))
                case ast.alias(module) | ast.ImportFrom(str(module)):
                    parts = module.split(".")
                    words.update(parts, [f"{parts[-1]}.py", "__init__.py"])
    return words


def _version_in(package: PackageFolder, file: Path) -> Version | None:
    with suppress(ConfigError):
        return version_in_file(package, file).version
    return None
