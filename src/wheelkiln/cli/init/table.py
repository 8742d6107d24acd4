"""Writes the tables that `init` adds to pyproject.toml, without running the project's code."""

import os
import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from packaging.version import Version

from wheelkiln.accelerators.cuda.spec import check_archs, read_archs
from wheelkiln.config.decode import value_at
from wheelkiln.config.project import TABLE, Project, normalise, project_name
from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.matrix.compatibility import why_impossible
from wheelkiln.repo.backends import declared_name
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.run.planning.upgrade.table_file import inline
from wheelkiln.sources.build_system import package_of, uses_cmake
from wheelkiln.sources.listing import list_files
from wheelkiln.system.cache_dir import Cache

from .build_requires import build_requirements
from .cell import allowed_pythons, choose_cell
from .cibuildwheel import Builds, take_over
from .main_branch import choose_main_branch
from .other_workflows import cibuildwheel_variables, workflows_that_upload
from .version import choose_version_file

_DOCKERFILE = re.compile(r"(?:(.+)\.Dockerfile|Dockerfile(?:\.(?!dockerignore)(.+))?)")
_THIRD_PARTY = re.compile(r"(?:^|/)(?:third.?party|3rdparty|vendor|extern\w*|cutlass|\.\w+)/")
_SMALL_IMAGE = """\
# Small enough for a hosted runner's disk. The CUDA toolkit is fetched.
image = "quay.io/pypa/manylinux_2_28_{platform}"
"""
_FIRST_FETCHED_CUDA = Version("12")
# What a backend asks for only once it runs. `ext` installs without isolation, so nobody asks it.
_EDITABLE_REQUIRES = {"hatchling": "editables", "pdm": "editables", "mesonpy": "ninja"}
_TEST_LISTS = ("test", "tests", "testing")


def tables_for(project: Project, notes: list[str]) -> str:
    """Return the text to append to pyproject.toml. What was chosen, and why, goes to `notes`."""
    root = project.root
    package = PackageFolder(Snapshot(root), root.resolve())
    files = list_files(root, Cache().root)
    own = [file for file in files if not _THIRD_PARTY.search(file)]
    scripts = [file for file in own if file.endswith("/test_ci.sh") and file.count("/") > 1]
    example_roots = sorted(script.partition("/")[0] for script in scripts)

    tables = [] if (root / "pyproject.toml").exists() else [_build_system(package, files, notes)]
    # The project's own sources come first, since only the first few are read.
    cell = choose_cell(package, project.config, list(dict.fromkeys(own + files)), notes)
    tables += _wheel_tables(package, project.config, cell, own, notes)

    # Examples can import the package only once `ext` has installed it.
    if example_roots or b"BUILD_EXT" in (package.files.read(root / "setup.py") or b""):
        tables.append(_ext_table(package, cell))
    if example_roots:
        folder = max(example_roots, key=example_roots.count)
        tables.append(_table(f"{TABLE}.examples", {"root": folder}))

    tables += _publish_tables(root, own, notes)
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
    package: PackageFolder, config: Config, cell: dict[str, str], own: list[str], notes: list[str]
) -> list[str]:
    """Return the top table, and those that say how the package is built and tested."""
    root = package.folder
    builds, keys = take_over(package.document, allowed_pythons(package), notes)
    for file, variables in cibuildwheel_variables(root).items():
        notes.append(f"these settings in {file} are not taken over: {', '.join(variables)}")
    if archs := _usable_archs(keys.pop("archs", []), cell, config, notes):
        keys["archs"] = archs

    tables = [_table(TABLE, {"main-branch": choose_main_branch(root, notes)})]
    if cell and Version(cell["cuda"]) >= _FIRST_FETCHED_CUDA and "image" not in keys:
        tables[0] += _SMALL_IMAGE
    if matrix := _matrix(cell, builds, config, notes):
        tables.append(_table(f"{TABLE}.matrix", matrix))

    name = normalise(project_name(root, {"project": {"name": declared_name(package)}}))
    tables.append(_table(f"{TABLE}.wheels.{name}", {"source": ".", **keys}))

    has_tests = any(re.match(r"tests/(?:.*/)?test_\w+\.py$", file) for file in own)
    if has_tests and "test-command" not in keys:
        tests = {"command": "pytest tests", "requires": _test_requirements(package, name)}
        tables.append(_table(f"{TABLE}.tests", tests))
    return tables


def _matrix(
    cell: dict[str, str], builds: Builds, config: Config, notes: list[str]
) -> dict[str, list[Any]]:
    """Return the matrix of one cell, widened by cibuildwheel's Pythons and platforms."""
    lacking = [v for v in builds.pythons if why_impossible(cell | {"python": v}, config)]
    if lacking:
        notes.append(f"the matrix's framework has no build for Python {', '.join(lacking)}")

    widened: dict[str, list[Any]] = {
        "python": [version for version in builds.pythons if version not in lacking],
        "platform": builds.platforms,
        "exclude": [rule for rule in builds.excluded if rule["python"] not in lacking],
    }
    matrix = {axis: [value] for axis, value in cell.items()}
    return matrix | {key: values for key, values in widened.items() if values}


def _usable_archs(
    archs: list[str], cell: dict[str, str], config: Config, notes: list[str]
) -> list[str]:
    """Return those of cibuildwheel's GPU architectures that the cell can compile for."""
    usable = []
    for arch in archs if cell else []:
        with suppress(ConfigError):
            check_archs(read_archs([arch], "archs"), cell["cuda"], config, "archs")
            usable.append(arch)
    if left := [arch for arch in archs if arch not in usable]:
        why = f"CUDA {cell['cuda']} can't compile for them" if cell else "there is no CUDA source"
        notes.append(f"TORCH_CUDA_ARCH_LIST's {', '.join(left)} are not in archs, since {why}")
    return usable


def _test_requirements(package: PackageFolder, name: str) -> list[str]:
    """Return the extra or dependency group for tests, less what a test's environment has."""
    present = {name, *FRAMEWORKS}
    for table in ("project.optional-dependencies", "dependency-groups"):
        for key in _TEST_LISTS:
            if isinstance(listed := value_at(package.document, f"{table}.{key}"), list):
                return [r for r in listed if isinstance(r, str) and package_of(r) not in present]
    return []


def _ext_table(package: PackageFolder, cell: dict[str, str]) -> str:
    backend = str(value_at(package.document, "build-system.build-backend")).partition(".")[0]
    requires = [_EDITABLE_REQUIRES[backend]] if backend in _EDITABLE_REQUIRES else []
    if uses_cmake(package.folder, ""):
        requires = list(dict.fromkeys([*requires, "cmake", "ninja"]))
    keys = {"cell": cell} if cell else {}
    return _table(f"{TABLE}.ext", {**keys, "requires": requires})


def _publish_tables(root: Path, files: list[str], notes: list[str]) -> list[str]:
    """Return the publish table. It is commented out if another workflow releases the package."""
    version_file = choose_version_file(root, files, notes)
    others = ", ".join(workflows_that_upload(root))
    if others:
        notes.append(
            f"{others} uploads the package already, so wheelkiln's publishing is off. "
            f"Remove that upload before you turn [{TABLE}.publish] on"
        )
    if version_file is None:
        return []

    when = "this version changes" if version_file else "a version is tagged"
    table = _table(f"{TABLE}.publish", {"version-file": version_file} if version_file else {})
    if others:
        return [f"# With this, CI uploads to PyPI when {when}.\n" + textwrap.indent(table, "# ")]
    trigger = f"the version in {version_file} changes" if version_file else when
    notes.append(f"CI will upload to PyPI when {trigger}; [{TABLE}.publish] says so")
    return [f"# CI uploads to PyPI when {when}.\n{table}"]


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
    """Return a table as TOML, without its empty lists."""
    lines = [f"{_pair(key, value)}\n" for key, value in keys.items() if value != []]
    return f"[{header}]\n" + "".join(lines)


def _pair(key: str, value: object) -> str:
    return f"{tomlkit.key(key).as_string()} = {inline(value).as_string()}"
