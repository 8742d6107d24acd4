"""Where a project states its version, and reading it there: now, or at any commit."""

import configparser
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from wheelkiln.config.decode import parse_toml, read_pyproject, value_at
from wheelkiln.config.project import Project
from wheelkiln.config.release import PUBLISH_TABLE, released_wheels
from wheelkiln.config.schema import Publish
from wheelkiln.config.sources import own_folder
from wheelkiln.errors import ConfigError
from wheelkiln.system.files import decode_text

from .git import file_at, git, git_line
from .static_eval import UNKNOWN, read_constants

_NAMES = ("setup(version)", "__version__", "VERSION", "version")
_NAMES_OF_PARTS = ("__version_info__", "VERSION_INFO", "version_info")


def project_version(project: Project) -> Version:
    file = find_version_file(project)
    if version := read_version(project.root, file) if file else last_tagged_version(project.root):
        return version
    raise ConfigError(
        f"a template uses the version, and none is found. Set {PUBLISH_TABLE}.version-file."
    )


def find_version_file(project: Project) -> str | None:
    """Its path from the project's root, or None if the version comes from git's tags."""
    table = project.config.publish or Publish()
    root, named = project.root.resolve(), table.version_file
    file = root / named
    if named and not file.is_file():
        raise ConfigError(
            f"{PUBLISH_TABLE}.version-file: there is no file {named}. Correct the path."
        )
    if not named:
        ours = [project.config.wheels[name] for name in released_wheels(project, table)]
        file = ((own_folder(project, ours[0]) if ours else None) or root) / "pyproject.toml"
    found = _follow(file) if file.name == "pyproject.toml" else file
    return os.path.relpath(found.resolve(), root) if found else None


def _follow(pyproject: Path) -> Path | None:
    """To the file that the build backend takes the version from."""
    folder = pyproject.parent
    document = read_pyproject(folder)
    if _stated_in(document):
        return pyproject
    dynamic = "tool.setuptools.dynamic.version"
    module = str(value_at(document, f"{dynamic}.attr") or "").rpartition(".")[0].replace(".", "/")
    paths = [value_at(document, key) for key in ("tool.hatch.version.path", f"{dynamic}.file")]
    paths += [f"{top}{module}{end}" for top in ("", "src/") for end in (".py", "/__init__.py")]
    for path in paths[: None if module else 2]:
        if path and (file := folder / str(path[0] if isinstance(path, list) else path)).is_file():
            return file
    for file in (folder / "setup.cfg", folder / "setup.py"):
        if file.is_file() and re.search(rb"(?m)(?:^|[(,])\s*version\s*=", file.read_bytes()):
            return file
    return None


def read_version(root: Path, file: str) -> Version:
    return parse_version_file(file, (root / file).read_bytes())


def version_at(root: Path, commit: str, file: str) -> Version | None:
    with suppress(ConfigError):
        return parse_version_file(file, file_at(root, commit, file) or b"")
    return None


def parse_version_file(file: str, data: bytes) -> Version:
    try:
        if file.lower().endswith(".py"):
            text = _in_module(decode_text(data))
        elif file.endswith(".toml"):
            text = _stated_in(parse_toml(data, file))
        elif file.endswith(".cfg"):
            parser = configparser.RawConfigParser()
            parser.read_string(decode_text(data))
            text = parser.get("metadata", "version")
        else:
            text = _in_plain_text(decode_text(data))
        if not text:
            raise ValueError("it states none")
        return Version(text)
    except InvalidVersion:
        problem = f"{text[:60]!r} is not a version like 1.2.0 or 1.2.0rc1"
    except (ValueError, SyntaxError, RecursionError, configparser.Error) as error:
        problem = str(error).partition("\n")[0]
    raise ConfigError(
        f"the version in {file} can't be read: {problem}. Write it as plain text or as "
        f'__version__ = "1.2.0", in the file that {PUBLISH_TABLE}.version-file names.'
    )


def _in_module(source: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        names = read_constants(source)
    name = next((name for name in (*_NAMES, *_NAMES_OF_PARTS) if name in names), "")
    value = names.get(name, "")
    if value is UNKNOWN:
        raise ValueError(f"only running the file would tell the value of {name}")
    if isinstance(value, tuple | list):
        return ".".join(str(part) for part in value if part not in (None, ""))
    if not isinstance(value, str):
        raise ValueError(f"{name} is not in quotes")
    return value


def _in_plain_text(text: str) -> str:
    lines = [line for line in (x.partition("#")[0].strip() for x in text.splitlines()) if line]
    if len(lines) > 1:
        raise ValueError("it has more than one line that is not a comment")
    return re.sub(r"(?i)^_*version_*\s*[=:]\s*", "", "".join(lines)).strip("\"'")


def _stated_in(document: dict[str, Any]) -> str:
    keys = ("project.version", "tool.poetry.version", "package.version")
    return str(next(filter(None, (value_at(document, key) for key in keys)), ""))


def version_in_tag(tag: str) -> Version | None:
    """`1.2`, `v1.2`, or either after a prefix such as `release/` or `my-ops-`."""
    for start in re.finditer(r"(?:^|(?<=[-_/@]))[vV]?\d", tag):
        with suppress(InvalidVersion):
            return Version(tag[start.start() :])
    return None


def tagged_versions(root: Path, commit: str) -> dict[Version, str]:
    """The tags of exactly this commit."""
    tags = (git(root, "tag", "--points-at", commit) or "").split()
    return {version: tag for tag in tags if (version := version_in_tag(tag))}


def last_tagged_version(root: Path) -> Version | None:
    tag = git_line(root, "describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*")
    return max(tagged_versions(root, f"refs/tags/{tag}^{{commit}}"), default=None) if tag else None
