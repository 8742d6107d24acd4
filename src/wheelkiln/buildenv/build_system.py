"""What a package's `[build-system]` asks for."""

from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelkiln.config.decode import parse_toml


class BuildSystem(NamedTuple):
    requires: list[str]
    backend: str
    backend_path: list[str]


def read_build_system(folder: Path) -> BuildSystem:
    file = folder / "pyproject.toml"
    data = file.read_bytes() if file.is_file() else b""
    table = parse_toml(data, "the source's pyproject.toml").get("build-system", {})
    return BuildSystem(
        table.get("requires", ["setuptools>=40.8.0", "wheel"]),
        table.get("build-backend", "setuptools.build_meta:__legacy__"),
        table.get("backend-path", []),
    )


def is_torch(requirement: str) -> bool:
    return names(requirement, "torch")


def names(requirement: str, package: str | None) -> bool:
    try:
        return canonicalize_name(Requirement(requirement).name) == package
    except InvalidRequirement:
        return False
