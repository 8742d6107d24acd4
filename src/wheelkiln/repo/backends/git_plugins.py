"""Recognises the plug-ins that make a version from git's tags."""

import re

from wheelkiln.config.project import normalise

from .base import PackageFolder

_PLUGINS = (
    *("setuptools-scm", "setuptools-git-versioning", "vcs-versioning", "flit-scm"),
    *("versioneer", "versioningit", "dunamai", "miniver", "pbr"),
)


def requires_git_plugin(package: PackageFolder) -> bool:
    """Return whether `build-system.requires` lists such a plug-in."""
    requirements = package.setting("build-system.requires", list) or []
    names = (re.split(r"[^\w.-]", str(requirement).strip())[0] for requirement in requirements)
    return any(normalise(name) in _PLUGINS for name in names)


def is_git_plugin(name: str) -> bool:
    """Return whether a dotted Python name is in such a plug-in's module."""
    return normalise(name.partition(".")[0]) in _PLUGINS
