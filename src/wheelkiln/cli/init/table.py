"""Writes the tables that `init` adds to pyproject.toml, without running the project's code."""

import json
import os
import re
from pathlib import Path
from typing import Any

from packaging.version import Version

from wheelkiln.config.project import TABLE, load_project, normalise, project_name
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.matrix.compatibility import why_impossible
from wheelkiln.repo.backends import declared_name
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.git import current_branch, git_line
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.sources.listing import list_files
from wheelkiln.system.cache_dir import Cache

from .build_requires import build_requirements
from .cell import choose_cell
from .cibuildwheel import take_over
from .version import choose_version_file

_DOCKERFILE = re.compile(r"(?:(.+)\.Dockerfile|Dockerfile(?:\.(?!dockerignore)(.+))?)")
_THIRD_PARTY = re.compile(r"(?:^|/)(?:third.?party|3rdparty|vendor|extern\w*|cutlass|\.\w+)/")
_SMALL_IMAGE = """\
# Small enough for a hosted runner's disk. The CUDA toolkit is fetched.
image = "quay.io/pypa/manylinux_2_28_{platform}"
"""
_FIRST_FETCHED_CUDA = Version("12")
_ARCHS = """\
# Runs on Ampere and every later GPU. List those too, and they start without a JIT.
archs = ["8.0+PTX"]
"""


def tables_for(root: Path, notes: list[str]) -> str:
    """Return the text to append to pyproject.toml. What the user should check goes to `notes`."""
    package = PackageFolder(Snapshot(root), root.resolve())
    files = list_files(root, Cache().root)
    own = [file for file in files if not _THIRD_PARTY.search(file)]

    tables = [] if (root / "pyproject.toml").exists() else [_build_system(package, files, notes)]
    # The project's own sources come first, since only the first few are read.
    tables += _wheel_tables(package, list(dict.fromkeys(own + files)), own, notes)

    scripts = [file for file in own if file.endswith("/test_ci.sh") and file.count("/") > 1]
    example_roots = sorted(script.partition("/")[0] for script in scripts)
    if example_roots:
        tables.append(
            _table(f"{TABLE}.examples", {"root": max(example_roots, key=example_roots.count)})
        )

    version_file = choose_version_file(root, own, notes)
    if version_file is not None:
        when = "this version changes" if version_file else "a version is tagged"
        keys = {"version-file": version_file} if version_file else {}
        tables.append(f"# CI uploads to PyPI when {when}.\n" + _table(f"{TABLE}.publish", keys))

    outside_examples = [file for file in own if file.partition("/")[0] not in example_roots]
    return "\n".join(tables + _image_tables(outside_examples))


def _build_system(package: PackageFolder, files: list[str], notes: list[str]) -> str:
    """Return a `[build-system]` table that requires what setup.py imports.

    Once a pyproject.toml exists, pip builds in isolation, where those packages are missing.
    """
    requires = build_requirements(package, files)
    for framework in sorted(FRAMEWORKS.keys() & requires):
        notes.append(f"pip now builds in isolation; --no-build-isolation keeps your {framework}")
    backend = "setuptools.build_meta:__legacy__"
    return _table("build-system", {"requires": requires, "build-backend": backend})


def _wheel_tables(
    package: PackageFolder, files: list[str], own: list[str], notes: list[str]
) -> list[str]:
    """Return the top table, and those that say how the package is built and tested."""
    root = package.folder
    config = load_project(root).config
    cell = choose_cell(package, config, files, notes)
    axes, keys = take_over(package.document, notes)
    if not cell:
        keys.pop("archs", None)

    tables = [_table(TABLE, {"main-branch": _main_branch(root)})]
    if cell and Version(cell["cuda"]) >= _FIRST_FETCHED_CUDA and "image" not in keys:
        tables[0] += _SMALL_IMAGE

    pythons = axes.get("python", [])
    if lacking := [v for v in pythons if why_impossible(cell | {"python": v}, config)]:
        notes.append(f"the matrix's framework has no build for Python {', '.join(lacking)}")
        axes["python"] = [version for version in pythons if version not in lacking]
    matrix = {axis: [value] for axis, value in cell.items()}
    matrix |= {axis: values for axis, values in axes.items() if values}
    if matrix:
        tables.append(_table(f"{TABLE}.matrix", matrix))

    name = normalise(project_name(root, {"project": {"name": declared_name(package)}}))
    tables.append(_table(f"{TABLE}.wheels.{name}", {"source": ".", **keys}))
    if cell and "archs" not in keys:
        tables[-1] += _ARCHS

    if b"BUILD_EXT" in (package.files.read(root / "setup.py") or b""):
        tables.append(_table(f"{TABLE}.ext", {"cell": cell, "archs": ["8.0+PTX"]} if cell else {}))

    has_tests = any(re.match(r"tests/(?:.*/)?test_\w+\.py$", file) for file in own)
    if has_tests and "test-command" not in keys:
        tables.append(_table(f"{TABLE}.tests", {"command": "pytest tests"}))
    return tables


def _main_branch(root: Path) -> str:
    """Return origin's default branch, or else the current branch if its name is a usual one."""
    origin = git_line(root, "symbolic-ref", "-q", "--short", "refs/remotes/origin/HEAD") or ""
    branch = current_branch(root)
    usual = branch if branch in ("master", "develop", "trunk") else "main"
    return origin.partition("/")[2] or usual


def _image_tables(files: list[str]) -> list[str]:
    """Return a table for each Dockerfile among the files."""
    tables: dict[str, str] = {}
    for file in files:
        folder, base = os.path.split(file)
        if not (match := _DOCKERFILE.fullmatch(base)):
            continue
        word = match[1] or match[2] or os.path.basename(folder)
        name = re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-") or "image"
        if name in tables:
            name += f"-{len(tables)}"
        keys = {"context": folder or "."} if base == "Dockerfile" else {"dockerfile": file}
        tables[name] = _table(f"{TABLE}.images.{name}", keys)
    return [f"# It is pushed once it has a repository.\n{table}" for table in tables.values()]


def _table(header: str, keys: dict[str, Any]) -> str:
    return f"[{header}]\n" + "".join(f"{_pair(key, value)}\n" for key, value in keys.items())


def _pair(key: str, value: object) -> str:
    """Return `key = value` as TOML, on one line. JSON's strings and lists are TOML's too."""
    if not re.fullmatch(r"[\w-]+", key, re.ASCII):
        key = json.dumps(key, ensure_ascii=False)
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(_pair(*item) for item in value.items())} }}"
    return f"{key} = {json.dumps(value, ensure_ascii=False)}"
