"""Finds out what a repository holds, without running any of its code."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from wheelkiln.config.project import normalise, project_name, read_project
from wheelkiln.repo.backends.base import PackageFolder
from wheelkiln.repo.backends.name import declared_name
from wheelkiln.repo.git import current_branch, git_line
from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.sources.listing import list_files
from wheelkiln.system.cache_dir import Cache
from wheelkiln.system.files import decode_text

from .build_requires import build_requirements
from .cell import choose_cell, usable_pythons
from .cibuildwheel import take_over
from .version import choose_version_file

_DOCKERFILE = re.compile(r"(?:(.+)\.Dockerfile|Dockerfile(?:\.(?!dockerignore)(.+))?)")
_THIRD_PARTY = re.compile(r"(?:^|/)(?:third.?party|3rdparty|vendor|extern\w*|cutlass|\.\w+)/")


class Survey(NamedTuple):
    """What `init` found in a repository."""

    name: str
    main_branch: str
    version_file: str | None
    """Empty if the version comes from tags, and None if it is unknown where it comes from."""
    cell: dict[str, str]
    matrix: dict[str, list[str]]
    wheel: dict[str, Any]
    """More keys for the wheel's table."""
    reads_build_ext: bool
    has_tests: bool
    examples_root: str | None
    dockerfiles: dict[str, str]
    """Each Dockerfile's path, by a name for its image."""
    build_requires: list[str]
    """What a new pyproject.toml must require, or an empty list if there is one already."""
    notes: list[str]
    """What the user should check."""


def survey(root: Path) -> Survey:
    """Inspect the repository at `root`."""
    config = read_project(root, _read(root / "pyproject.toml")).config
    package = PackageFolder(Snapshot(root), root.resolve())
    files = list_files(root, Cache().root)
    own = [file for file in files if not _THIRD_PARTY.search(file)]
    scripts = [file for file in own if file.endswith("/test_ci.sh") and file.count("/") > 1]
    example_roots = [script.partition("/")[0] for script in scripts]
    notes: list[str] = []
    # The project's own sources come first, since only the first few are read.
    cell = choose_cell(package, config, list(dict.fromkeys(own + files)), notes)
    taken = take_over(package.document, notes)
    matrix = {axis: [value] for axis, value in cell.items()}
    if pythons := usable_pythons(cell, taken.pythons, config, notes):
        matrix = {"python": pythons} | {a: v for a, v in matrix.items() if a != "python"}
    if taken.platforms:
        matrix["platform"] = taken.platforms
    if not cell:
        taken.wheel.pop("archs", None)
    return Survey(
        name=_package_name(package),
        main_branch=_main_branch(root),
        version_file=choose_version_file(root, own, notes),
        cell=cell,
        matrix=matrix,
        wheel=taken.wheel,
        reads_build_ext=b"BUILD_EXT" in _read(root / "setup.py"),
        has_tests=any(re.match(r"tests/(?:.*/)?test_\w+\.py$", file) for file in own),
        examples_root=max(sorted(example_roots), key=example_roots.count, default=None),
        dockerfiles=_dockerfiles([f for f in own if f.partition("/")[0] not in example_roots]),
        build_requires=[] if package.pyproject.exists() else build_requirements(package, files),
        notes=notes,
    )


def uses_lfs(root: Path) -> bool:
    """Return whether any `.gitattributes` in the project stores files in Git LFS."""
    files = list_files(root, Cache().root)
    texts = (_read(root / file) for file in files if Path(file).name == ".gitattributes")
    return any(re.search(r"(?m)^[^#\n]*\sfilter=lfs\b", decode_text(text)) for text in texts)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _package_name(package: PackageFolder) -> str:
    metadata = decode_text(_read(package.folder / "PKG-INFO"))
    in_sdist = re.search(r"(?mi)^name:[ \t]*(\S+)", metadata)
    name = declared_name(package) or (in_sdist[1] if in_sdist else None)
    return normalise(project_name(package.folder, {"project": {"name": name}}))


def _main_branch(root: Path) -> str:
    """Return origin's default branch, or else the current branch if its name is a usual one."""
    origin = git_line(root, "symbolic-ref", "-q", "--short", "refs/remotes/origin/HEAD") or ""
    branch = current_branch(root)
    usual = branch if branch in ("master", "develop", "trunk") else "main"
    return origin.partition("/")[2] or usual


def _dockerfiles(files: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for file in files:
        folder, base = os.path.split(file)
        if match := _DOCKERFILE.fullmatch(base):
            word = match[1] or match[2] or os.path.basename(folder) or "image"
            name = re.sub(r"[^a-z0-9]+", "-", word.lower()).strip("-") or "image"
            found[name if name not in found else f"{name}-{len(found)}"] = file
    return found
