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
from wheelkiln.repo.static_eval.setup_call import SetupCall
from wheelkiln.repo.static_eval.statements import Constants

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
    unread: list[str]
    """The places that declare requirements which only a build would tell."""
    invalid: list[str]
    """The lines that are no requirement as they stand, such as `torch==${VERSION}`."""

    def unread_for(self, names: Iterable[str]) -> list[str]:
        """Return the places and lines that may bound a package's version, and were not read."""
        known = set(names)
        lines = [line for line in self.invalid if canonicalize_name(_name_in(line)) in known]
        return [*self.unread, *map(repr, lines)]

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

    unread = []
    try:
        lines += _from_setup_cfg(package, seen)
    except (ConfigError, configparser.Error):
        unread.append("setup.cfg, which can't be parsed")
    try:
        declared, others, is_complete = _from_setup_py(package, seen)
        lines += declared
        optional += others
        if not is_complete:
            unread.append("the requirements that setup.py computes")
    except ConfigError:
        unread.append("setup.py, which can't be parsed")
    if value_at(package.document, "tool.poetry.dependencies"):
        unread.append("[tool.poetry.dependencies]")
    elif _is_left_to_backend(package):
        unread.append("the dynamic dependencies of pyproject.toml")

    invalid = [line.strip() for line in lines if not _requirement_in(line)]
    return DeclaredRequirements([*_parse(lines)], [*_parse(optional)], indexes, unread, invalid)


def _from_setup_cfg(package: PackageFolder, seen: set[Path]) -> list[str]:
    file = package.folder / "setup.cfg"
    if not package.files.is_file(file):
        return []

    cfg = configparser.RawConfigParser()
    cfg.read_string(package.text(file))
    lines: list[str] = []
    for key in (*_SETUP_KEYS, *(key.replace("_", "-") for key in _SETUP_KEYS)):
        value = cfg.get("options", key, fallback="").strip()
        if value.startswith("file:"):
            for name in value.removeprefix("file:").split(","):
                lines += _lines(package, package.folder / name.strip(), seen)
        else:
            lines += value.splitlines()
    return lines


def _from_setup_py(package: PackageFolder, seen: set[Path]) -> tuple[list[str], list[str], bool]:
    """Return the lines that `setup()` is given, those of other strings, and whether that is all."""
    file = package.folder / "setup.py"
    if not package.files.is_file(file):
        return [], [], True

    script = package.syntax_tree(file)
    call, constants = SetupCall(script), Constants(script)
    declared: list[str] = []
    for node in ast.walk(script):
        if isinstance(node, ast.keyword) and node.arg in _SETUP_KEYS:
            declared += _whole_strings(node, constants)
    others: list[str] = []
    for text in _whole_strings(script, constants):
        if text.endswith((".txt", ".in")):
            others += _lines(package, package.folder / text, seen)
        else:
            others.append(text)

    values = [call.keyword(key) or [] for key in _SETUP_KEYS]
    items = [item for v in values for item in (v if isinstance(v, list | tuple) else [v])]
    is_complete = all(isinstance(item, str) for item in items) and not call.may_pass_more
    return declared + _strings(items), others, is_complete


def _is_left_to_backend(package: PackageFolder) -> bool:
    """Return whether the dependencies are dynamic, and in none of setuptools' files."""
    if "dependencies" not in _strings(value_at(package.document, "project.dynamic")):
        return False
    backend = str(value_at(package.document, "build-system.build-backend") or "setuptools")
    return not backend.startswith("setuptools")


def _lines(package: PackageFolder, file: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the logical lines of a requirements file, and of the files that it includes."""
    file = Path(os.path.normpath(file))
    if file in seen or not package.files.is_file(file):
        return
    seen.add(file)

    # pip goes by a byte order mark, and PowerShell's `pip freeze >` writes UTF-16.
    data = package.files.read(file) or b""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Only a comment can have a character that is not ASCII.
    text = "\n".join(data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace").splitlines())

    # A comment that ends in a backslash is not continued.
    text = _COMMENT.sub("", text).replace("\\\n", "")
    for line in map(str.strip, text.splitlines()):
        if include := _INCLUDE.fullmatch(line):
            yield from _lines(package, file.parent / include[1].strip("\"'"), seen)
        else:
            yield line


def _whole_strings(code: ast.AST, constants: Constants) -> list[str]:
    """Return every line of the strings in a piece of Python.

    A string that is put together counts only if its value is known: a part could mislead.
    """
    lines, pending = [], [code]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant | ast.JoinedStr | ast.BinOp | ast.Call):
            value = node.value if isinstance(node, ast.Constant) else constants.evaluate(node)
            if isinstance(value, str) or isinstance(node, ast.JoinedStr):
                lines += _strings(value)
                continue
        pending += reversed(list(ast.iter_child_nodes(node)))
    return lines


def _strings(value: Any) -> list[str]:
    """Return every line of every string in a string, a list or a table."""
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [line for item in items for line in _strings(item)]
    return value.splitlines() if isinstance(value, str) else []


def _parse(lines: list[str]) -> Iterator[Requirement]:
    """Yield those of the lines that are requirements and whose markers hold."""
    linux = {"sys_platform": "linux", "platform_system": "Linux"}
    for requirement in filter(None, map(_requirement_in, lines)):
        with suppress(ValueError, LookupError):
            if not requirement.marker or requirement.marker.evaluate(linux):
                yield requirement


def _requirement_in(line: str) -> Requirement | None:
    with suppress(InvalidRequirement, ValueError):
        # Options such as `--hash` may follow a requirement.
        requirement = Requirement(re.split(r"\s--\w", _COMMENT.sub("", line))[0].strip())
        file = unquote(urlsplit(requirement.url or "").path).rpartition("/")[2]
        if file.endswith(".whl"):
            requirement.specifier = SpecifierSet(f"=={parse_wheel_filename(file)[1]}")
        return requirement
    return None


def _name_in(line: str) -> str:
    return re.split(r"[^\w.-]", line)[0]
