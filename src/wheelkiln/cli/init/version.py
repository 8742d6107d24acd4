"""Chooses the `version-file` of a project: the file whose version its build gives."""

import ast
import re
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.errors import ConfigError
from wheelkiln.repo.backends import backend_version
from wheelkiln.repo.backends.base import PackageFolder, UnreadableVersion
from wheelkiln.repo.backends.git_plugins import is_git_plugin
from wheelkiln.repo.backends.single_file import version_in_file
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.system.files import decode_text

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
        file = _file_that_setup_py_uses(package, files) if error.file == "setup.py" else None
        if file:
            notes.append(f"setup.py computes its version, from {file}: check that the two agree")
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
    if found.file.suffix == ".py":
        # The module may only pass on the version of a file that it reads or imports.
        for path in reversed(snapshot.files_read[snapshot.files_read.index(found.file) :]):
            if _version_in(package, path) == Version(found.version.public):
                return snapshot.name(path)
    return snapshot.name(found.file)


def _uses_tags(package: PackageFolder) -> bool:
    """Return whether the build files name a plug-in that makes the version from git's tags."""
    texts = (package.files.read(package.folder / name) or b"" for name in _BUILD_FILES)
    words = re.findall(r"[\w-]+", " ".join(map(decode_text, texts)))
    return any(is_git_plugin(word) or word in _TAG_SETTINGS for word in words)


def _file_that_setup_py_uses(package: PackageFolder, files: list[str]) -> str | None:
    """Return the version file that setup.py reads, or else names, if there is no doubt which."""
    files_read = [package.files.name(path) for path in package.files.files_read]
    words = _path_words(package)
    files_named = [file for file in files if words.issuperset(file.split("/"))]
    for names in (files_read, files_named):
        usual = [name for name in names if _USUAL_NAME.fullmatch(Path(name).name)]
        # Of files with one version, the last is kept: `__init__.py` comes before what it imports.
        by_version = {_version_in(package, package.folder / name): name for name in usual}
        by_version.pop(None, None)
        if by_version:
            return by_version.popitem()[1] if len(by_version) == 1 else None
    return None


def _path_words(package: PackageFolder) -> set[str]:
    """Return the file and folder names that setup.py's strings and imports could stand for."""
    words: set[str] = set()
    with suppress(UnreadableVersion):
        for node in ast.walk(package.syntax_tree(package.folder / "setup.py")):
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
