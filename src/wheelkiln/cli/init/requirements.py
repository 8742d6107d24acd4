"""Collects the requirements that a project declares, as pip reads them."""

import ast
import codecs
import configparser
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelkiln.config.decode import value_at
from wheelkiln.errors import ConfigError
from wheelkiln.repo.backends.base import PackageFolder

_FILES = ("requirements.txt", "requirements/requirements.txt")
_SETUP_KEYS = ("install_requires", "setup_requires")
_COMMENT = re.compile(r"(?m)(?:^|[ \t])#.*")
_INCLUDE = re.compile(r"(?:-[rc]|--requirement|--constraint)[\s=]*(.+)")
_INDEX = re.compile(r"(?:^|\s)(?:-i|--index-url|--extra-index-url)[\s=]*(\S+)")


class DeclaredRequirements(NamedTuple):
    """The requirements of a project that apply on Linux."""

    required: list[Requirement]
    optional: list[Requirement]
    """Those of extras, and of setup.py's other strings and files. They may exclude each other."""
    indexes: list[str]
    """The URLs of the indexes that its requirements files name."""

    def versions_of(self, names: Iterable[str]) -> SpecifierSet | None:
        """Return the versions that are allowed for a package, or None if it is not required."""
        known = set(names)
        required, optional = (
            [r.specifier for r in group if canonicalize_name(r.name) in known]
            for group in (self.required, self.optional)
        )
        limits = [*filter(len, required)] or [*filter(len, optional)][:1]
        return SpecifierSet(",".join(map(str, limits))) if required or limits else None


def read_requirements(package: PackageFolder) -> DeclaredRequirements:
    """Read pyproject.toml, setup.cfg, setup.py and the requirements files."""
    seen: set[Path] = set()
    lines = [line for name in _FILES for line in _lines(package, package.folder / name, seen)]
    indexes = [url for line in lines for url in _INDEX.findall(line)]
    for key in ("build-system.requires", "project.dependencies"):
        lines += _strings(value_at(package.document, key))
    for name in _strings(value_at(package.document, "tool.setuptools.dynamic.dependencies.file")):
        lines += _lines(package, package.folder / name, seen)
    optional = _strings(value_at(package.document, "project.optional-dependencies"))

    # A setup.cfg or setup.py that is missing or can't be parsed is for the build to report.
    with suppress(ConfigError, configparser.Error):
        cfg = configparser.RawConfigParser()
        cfg.read_string(package.text(package.folder / "setup.cfg"))
        for key in _SETUP_KEYS:
            lines += cfg.get("options", key, fallback="").splitlines()
    with suppress(ConfigError):
        script = package.syntax_tree(package.folder / "setup.py")
        for node in ast.walk(script):
            if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYS:
                lines += _literals(node)
        for text in _literals(script):
            if text.endswith((".txt", ".in")):
                optional += _lines(package, package.folder / text, seen)
            else:
                optional.append(text)
    return DeclaredRequirements([*_parse(lines)], [*_parse(optional)], indexes)


def _lines(package: PackageFolder, file: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the logical lines of a requirements file, and of the files that it includes."""
    file = Path(os.path.normpath(file))
    if file in seen or not package.files.is_file(file):
        return
    seen.add(file)

    # pip goes by a byte order mark, and PowerShell's `pip freeze >` writes UTF-16.
    data = package.files.read(file) or b""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = "\n".join(data.decode("utf-16", "replace").splitlines())
    else:
        text = package.text(file)

    # A comment that ends in a backslash is not continued.
    text = _COMMENT.sub("", text).replace("\\\n", "")
    for line in map(str.strip, text.splitlines()):
        if include := _INCLUDE.fullmatch(line):
            yield from _lines(package, file.parent / include[1].strip("\"'"), seen)
        else:
            yield line


def _literals(code: ast.AST) -> list[str]:
    """Return every line of every string in a piece of Python."""
    return _strings([node.value for node in ast.walk(code) if isinstance(node, ast.Constant)])


def _strings(value: Any) -> list[str]:
    """Return every line of every string in a string, a list or a table."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [line for item in items for line in _strings(item)]
    return value.splitlines() if isinstance(value, str) else []


def _parse(lines: list[str]) -> Iterator[Requirement]:
    """Yield those of the lines that are requirements and whose markers hold."""
    for line in lines:
        with suppress(InvalidRequirement, ValueError, LookupError):
            # Options such as `--hash` may follow a requirement.
            requirement = Requirement(re.split(r"\s--\w", _COMMENT.sub("", line))[0].strip())
            file = unquote(urlsplit(requirement.url or "").path).rpartition("/")[2]
            if file.endswith(".whl"):
                requirement.specifier = SpecifierSet(f"=={parse_wheel_filename(file)[1]}")
            linux = {"sys_platform": "linux", "platform_system": "Linux"}
            if not requirement.marker or requirement.marker.evaluate(linux):
                yield requirement
