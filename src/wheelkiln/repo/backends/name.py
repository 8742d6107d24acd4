"""Reads a package's name from its files, without running any of its code."""

from contextlib import suppress

from wheelkiln.config.decode import value_at

from .base import PackageFolder, UnreadableVersion
from .setuptools import SetuptoolsProject


def declared_name(package: PackageFolder) -> str | None:
    """Return the name in pyproject.toml, setup.py or setup.cfg, or None if reading can't tell."""
    names = [value_at(package.document, key) for key in ("project.name", "tool.poetry.name")]
    if not any(names):
        project = SetuptoolsProject(package)
        with suppress(UnreadableVersion):
            names.append(project.script.keyword("name"))
        with suppress(UnreadableVersion):
            names.append(project.cfg.get("metadata", "name", fallback=None))
    return next((name for name in names if name and isinstance(name, str)), None)
