"""Reads a package's build requirements."""

from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelkiln.config.decode import parse_toml, value_at

_DEFAULT_REQUIRES = ["setuptools>=40.8.0", "wheel"]


def build_requirements(folder: Path) -> list[str]:
    """Return `build-system.requires`, or what pip assumes for a package that states none."""
    file = folder / "pyproject.toml"
    document = (
        parse_toml(file.read_bytes(), "the source's pyproject.toml") if file.is_file() else {}
    )
    requires = value_at(document, "build-system.requires")
    return list(_DEFAULT_REQUIRES if requires is None else requires)


def package_of(requirement: str) -> str | None:
    """Return the normalised name of the package that a requirement asks for."""
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return None
