"""Reads a dynamic version as hatchling, flit, pdm-backend and Poetry do."""

import ast
import re
from contextlib import suppress
from pathlib import Path

from wheelkiln.repo.static_eval.statements import Constants
from wheelkiln.repo.static_eval.syntax import parse_python

from .base import PackageFolder, StatedVersion

_HATCH_PATTERN = r"""(?i)^(?:__version__|VERSION) *= *(['"])v?(?P<version>.+?)\1"""
_HATCH_GIT_SOURCES = ("vcs", "versioningit", "uv-dynamic-versioning", "setuptools_scm")
_PDM_PATTERN = r"""^(?:__version__|VERSION)\s*=\s*["'](.+?)["']\s*(?:#.*)?$"""
_FLIT_FILES = ("version.py", "_version.py", "__version__.py")


def read_hatch(package: PackageFolder) -> StatedVersion | None:
    """Return the version that `[tool.hatch.version]` points to, or None for git's tags."""
    table = "tool.hatch.version"
    if own_table := package.toml(package.folder / "hatch.toml").get("version"):
        package.document["tool"] = {"hatch": {"version": own_table}}
    source = package.setting(f"{table}.source") or "regex"
    if source in _HATCH_GIT_SOURCES:
        return None
    if source not in ("regex", "code"):
        raise package.error(package.pyproject, f"only a build can ask {table}.source {source!r}")
    file = package.path(f"{table}.path")
    if source == "code":
        return _hatch_expression(package, file, f"{table}.expression")
    pattern = package.setting(f"{table}.pattern") or _HATCH_PATTERN
    return _group(package, package.search(file, pattern, f"{table}.pattern"), "version", file)


def _hatch_expression(package: PackageFolder, file: Path, key: str) -> StatedVersion:
    expression = package.setting(key) or "__version__"
    with suppress(SyntaxError):
        match parse_python(expression.strip()).body:
            case [ast.Expr(node)]:
                value = Constants(package.syntax_tree(file)).evaluate(node)
                return package.stated(package.known(value, expression, file), file)
    raise package.error(package.pyproject, f"{key} is no Python expression")


def read_flit(package: PackageFolder) -> StatedVersion:
    """Return the `__version__` of the module that flit packages."""
    name = package.setting("tool.flit.module.name") or package.setting("tool.flit.metadata.module")
    name = name or (package.setting("project.name") or "").replace("-", "_")
    for top in (package.folder, package.folder / "src"):
        if file := package.module_file(top.joinpath(*name.split("."))):
            break
    else:
        problem = f"there is no module {name!r} (see tool.flit.module.name)"
        raise package.error(package.pyproject, problem)
    beside = [file.with_name(other) for other in _FLIT_FILES] if file.stem == "__init__" else []
    # flit imports the module only if none of these files assigns a literal.
    for candidate in filter(package.files.is_file, [file, *beside]):
        for value in package.assignments(candidate, "__version__"):
            if isinstance(value, ast.Constant):
                return package.stated(value.value, candidate)
    return package.stated(package.constant(file, "__version__"), file)


def read_pdm(package: PackageFolder) -> StatedVersion | None:
    """Return the version that `[tool.pdm.version]` points to, or None for git's tags."""
    table = "tool.pdm.version"
    source = package.setting(f"{table}.source") or "file"
    if source == "scm":
        return None
    if source != "file":
        raise package.error(package.pyproject, f"only a build can ask {table}.source {source!r}")
    file = package.path(f"{table}.path")
    pattern = package.setting(f"{table}.pattern") or _PDM_PATTERN
    return _group(package, package.search(file, pattern, f"{table}.pattern"), 1, file)


def read_poetry(package: PackageFolder) -> StatedVersion:
    """Return the version in `[tool.poetry]`."""
    return package.stated(package.setting("tool.poetry.version"), package.pyproject)


def read_poetry_dynamic(package: PackageFolder) -> StatedVersion | None:
    """Return the version that poetry-dynamic-versioning gives, or None for git's tags."""
    table = "tool.poetry-dynamic-versioning"
    if not (package.setting(table, dict) or {}).get("enable"):
        return read_poetry(package)
    if not package.setting(f"{table}.from-file.source"):
        return None
    file, key = package.path(f"{table}.from-file.source"), f"{table}.from-file.pattern"
    if pattern := package.setting(key):
        return _group(package, package.search(file, pattern, key), 1, file)
    return package.stated(package.text(file).strip(), file)


def _group(
    package: PackageFolder, match: re.Match[str], group: str | int, file: Path
) -> StatedVersion:
    try:
        return package.stated(match[group], file)
    except IndexError:
        problem = f"the pattern {match.re.pattern} has no group {group!r}"
        raise package.error(package.pyproject, problem) from None
