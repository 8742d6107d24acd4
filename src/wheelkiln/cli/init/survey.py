"""Finds out what a repository holds, without running any of its code."""

import ast
import os
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelkiln.accelerators.cuda.spec import KERNEL_SUFFIXES
from wheelkiln.config.decode import parse_toml
from wheelkiln.config.project import Project, normalise, project_name, read_project
from wheelkiln.errors import ConfigError
from wheelkiln.frameworks.torch.spec import COMPAT as TORCH_COMPAT
from wheelkiln.matrix.cells import make_cell
from wheelkiln.repo import tree
from wheelkiln.repo.git import current_branch, git_line
from wheelkiln.repo.static_eval import read_constants
from wheelkiln.repo.version_file import find_version_file, read_version
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.files import decode_text

_VERSION_FILE = re.compile(
    r"(?:version\.txt|VERSION(?:\.txt)?|(?:src/)?\w+/(?:_?version|__about__|__init__)\.py)"
)
_DOCKERFILE = re.compile(r"(?:(.+)\.Dockerfile|Dockerfile(?:\.(?!dockerignore)(.+))?)")
_SOMEONE_ELSES = re.compile(r"(?:^|/)(?:third.?party|3rdparty|vendor|extern\w*|cutlass|\.\w+)/")
_REQUIREMENTS = re.compile(r"pyproject\.toml|setup\.(?:py|cfg)|requirements(?:/requirements)?\.txt")
_TORCH = re.compile(r"""(?m)(?:^\s*|["'])torch\s*((?:[<>=!~]=?\s*[\d.*]+\s*,?\s*)+)""")


class Survey(NamedTuple):
    """What `init` found in a repository."""

    name: str
    main_branch: str
    version_file: str | None
    cell: dict[str, str]
    reads_build_ext: bool
    has_tests: bool
    examples_root: str | None
    dockerfiles: dict[str, str]
    """By a name for the image."""
    setup_imports: list[str]
    """What setup.py imports at its top from outside the standard library and the project."""


def survey(root: Path) -> Survey:
    """Inspect the repository at `root`."""
    pyproject = _read(root / "pyproject.toml")
    project = read_project(root, pyproject)
    files = tree.list_files(root, Cache().root, lambda _: None)
    own = [file for file in files if not _SOMEONE_ELSES.search(file)]
    setup = _read(root / "setup.py")
    name = _name(root, pyproject, setup)
    scripts = [file for file in own if file.endswith("/test_ci.sh") and file.count("/") > 1]
    tops = [script.partition("/")[0] for script in scripts]
    origin = git_line(root, "symbolic-ref", "-q", "--short", "refs/remotes/origin/HEAD") or ""
    branch = current_branch(root)
    return Survey(
        name,
        origin.partition("/")[2]
        or (branch if branch in ("master", "develop", "trunk") else "main"),
        _version_file(project, name, own),
        _cell(project, files, setup + pyproject),
        b"BUILD_EXT" in setup,
        any(re.match(r"tests/(?:.*/)?test_\w+\.py$", file) for file in own),
        max(sorted(tops), key=tops.count, default=None),
        _dockerfiles([file for file in own if file.partition("/")[0] not in tops]),
        _imports(setup, files),
    )


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _name(root: Path, pyproject: bytes, setup: bytes) -> str:
    document = parse_toml(pyproject, "pyproject.toml")
    found: list[object] = [document.get("project", {}).get("name")]
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        found.append(read_constants(decode_text(setup)).get("setup(name)"))
    for file in ("PKG-INFO", "setup.cfg"):
        found += re.findall(r"(?mi)^name\s*[:=]\s*(\S+)", decode_text(_read(root / file)))
    name = next((name for name in found if name and isinstance(name, str)), None)
    return normalise(project_name(root, {"project": {"name": name}}))


def _version_file(project: Project, name: str, files: list[str]) -> str | None:
    package = name.replace("-", "_")
    candidates = [file for file in files if _VERSION_FILE.fullmatch(file)]
    candidates.sort(key=lambda f: ("/" in f, package not in f, f.endswith("__init__.py"), f))
    for file in filter(None, [find_version_file(project), *candidates]):
        with suppress(ConfigError, OSError):
            read_version(project.root, file)
            return file
    return None


def _cell(project: Project, files: list[str], build_files: bytes) -> dict[str, str]:
    """The newest torch that the project allows, with the CUDA of its wheel on PyPI."""
    python = make_cell({}).python
    if not any(file.endswith(KERNEL_SUFFIXES) for file in files):
        return {}
    allowed = SpecifierSet()
    for file in filter(_REQUIREMENTS.fullmatch, files):
        for text in _TORCH.findall(decode_text(_read(project.root / file)))[:1]:
            with suppress(InvalidSpecifier):
                allowed &= SpecifierSet(text.strip(" \r\n,"))
    known = [
        (minor, facts)
        for minor, facts in TORCH_COMPAT.entries(project.config).items()
        if facts.pypi_cuda and facts.released
    ]
    known.sort(key=lambda item: [*map(int, item[0].split("."))])
    fitting = [item for item in known if any(f"{item[0]}.{patch}" in allowed for patch in range(4))]
    minor, facts = (fitting or known)[-1]
    if facts.python and python not in facts.python:
        python = [version for version in facts.python if not version.endswith("t")][-1]
    torch = {"torch": minor} if b"torch" in build_files or allowed else {}
    return {"python": python, **torch, "cuda": facts.pypi_cuda or ""}


def _dockerfiles(files: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in files:
        folder, base = os.path.split(file)
        if match := _DOCKERFILE.fullmatch(base):
            word = match[1] or match[2] or os.path.basename(folder) or "image"
            name = re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-") or "image"
            found[name if name not in found else f"{name}-{len(found)}"] = file
    return found


def _imports(setup: bytes, files: list[str]) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(setup).body
    except (SyntaxError, ValueError):
        return []
    modules = [alias.name for node in body if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in body if isinstance(node, ast.ImportFrom)]
    own = {part.removesuffix(".py") for file in files for part in file.split("/")[:1]}
    tops = {module.partition(".")[0] for module in modules}
    return sorted(tops - own - sys.stdlib_module_names - {"", "setuptools", "pkg_resources"})
