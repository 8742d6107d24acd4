"""Reads a dynamic version as scikit-build-core, meson-python and maturin do."""

import re
from pathlib import Path
from typing import Any

from wheelkiln.config.decode import value_at
from wheelkiln.repo.static_eval.expressions import fill_braces

from .base import PackageFolder, StatedVersion

_SCIKIT_PROVIDERS = "scikit_build_core.metadata."
_SCIKIT_PATTERN = r"""(?i)^(__version__|VERSION)(?: ?: ?str)? *= *(['"])v?(?P<value>.+?)\2"""
_MESON_TOKEN = re.compile(r"#[^\n]*|('''.*?'''|'(?:\\.|[^'\\])*'|\w+|\S)", re.DOTALL)


def read_scikit_build(package: PackageFolder) -> StatedVersion | None:
    """Return the version that scikit-build-core's regex provider finds, or None for git's tags."""
    key = "tool.scikit-build.metadata.version"
    settings: dict[str, Any] = package.setting(key, dict) or {}
    for entry in package.setting("tool.dynamic-metadata", list) or []:
        is_git = "setuptools_scm" in str(value_at(entry, "provider"))
        if is_git or value_at(entry, "field") == "version":
            key, settings = "tool.dynamic-metadata", entry
    provider = str(settings.get("provider", "")).removeprefix(_SCIKIT_PROVIDERS)
    if provider.endswith(("setuptools_scm", "versioningit")):
        return None
    if provider != "regex" or "input" not in settings:
        raise package.error(package.pyproject, f"{key} names no regex provider with an input")
    file = package.folder / str(settings["input"])
    match = package.search(file, str(settings.get("regex", _SCIKIT_PATTERN)), f"{key}.regex")
    try:
        template = str(settings.get("result", "{value}"))
        text = fill_braces(template, *match.groups(), **match.groupdict())
        with package.time_limit(file, f"{key}.remove"):
            text = re.sub(str(settings.get("remove", "")), "", text)
    except (LookupError, ValueError, OverflowError, RecursionError, re.error) as error:
        problem = f"result or remove in {key} doesn't fit its regex ({error})"
        raise package.error(package.pyproject, problem) from None
    return package.stated(text, file)


def read_meson(package: PackageFolder) -> StatedVersion:
    """Return the version that `project()` in meson.build states, or reads from a file."""
    file = package.folder / "meson.build"
    source = package.text(file)
    with package.time_limit(file, "its strings"):
        arguments = _project_arguments(source)

    for argument in arguments:
        match argument:
            case ["version", ":", text]:
                return package.stated(text.strip("'"), file)
            case ["version", ":", "files", "(", name, ")"]:
                named = package.folder / name.strip("'")
                return package.stated(package.text(named).strip(), named)
            case ["version", ":", *_]:
                raise package.error(file, "only running Meson would tell the project's version")
    raise package.error(file, "project() states none")


def _project_arguments(source: str) -> list[list[str]]:
    """Return the tokens of each argument of `project()`, which is a meson.build's first call."""
    arguments: list[list[str]] = [[]]
    depth = 0
    for token in [token for token in _MESON_TOKEN.findall(source) if token][2:]:
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}"):
            depth -= 1
        if depth < 0:
            break
        if token == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def read_maturin(package: PackageFolder) -> StatedVersion:
    """Return the version of the crate that maturin builds."""
    name = package.setting("tool.maturin.manifest-path") or "Cargo.toml"
    return read_cargo(package, package.folder / name)


def read_cargo(package: PackageFolder, manifest: Path) -> StatedVersion:
    """Return the version in a Cargo.toml, or in its workspace if it inherits that one."""
    document = package.toml(manifest)
    version = value_at(document, "package.version")
    if not value_at(version, "workspace"):
        return package.stated(version, manifest)
    named = value_at(document, "package.workspace")
    for folder in [manifest.parent / str(named)] if named else manifest.parents:
        if workspace := package.toml(folder / "Cargo.toml").get("workspace"):
            return package.stated(value_at(workspace, "package.version"), folder / "Cargo.toml")
    raise package.error(manifest, "it inherits from a workspace, and none is found")
