"""Writes the text that `init` adds to pyproject.toml."""

import json
import os
import re

from packaging.version import Version

from .survey import Survey

_SMALL_IMAGE = "quay.io/pypa/manylinux_2_28_{platform}"
_FIRST_FETCHED_CUDA = Version("12")


def table_for(found: Survey) -> str:
    """Return the `[tool.wheelkiln]` tables for a project."""
    lines = ["[tool.wheelkiln]", f"main-branch = {_toml(found.main_branch)}"]
    cuda = found.cell.get("cuda")
    if cuda and Version(cuda) >= _FIRST_FETCHED_CUDA and "image" not in found.wheel:
        lines.append("# Small enough for a hosted runner's disk. The CUDA toolkit is fetched.")
        lines.append(f"image = {_toml(_SMALL_IMAGE)}")
    if found.matrix:
        lines += ["", "[tool.wheelkiln.matrix]"]
        lines += [f"{axis} = {_toml(values)}" for axis, values in found.matrix.items()]
    lines += ["", f"[tool.wheelkiln.wheels.{found.name}]", 'source = "."']
    if found.cell and "archs" not in found.wheel:
        lines += [
            "# Runs on Ampere and every later GPU. List those too, and they start without a JIT.",
            'archs = ["8.0+PTX"]',
        ]
    lines += [f"{key} = {_toml(value)}" for key, value in found.wheel.items()]
    if found.reads_build_ext:
        lines += ["", "[tool.wheelkiln.ext]"]
        if found.cell:
            lines += [f"cell = {_toml(found.cell)}", 'archs = ["8.0+PTX"]']
    if found.has_tests and "test-command" not in found.wheel:
        lines += ["", "[tool.wheelkiln.tests]", 'command = "pytest tests"']
    if found.examples_root:
        lines += ["", "[tool.wheelkiln.examples]", f"root = {_toml(found.examples_root)}"]
    lines += _publish_table(found.version_file)
    for name, file in found.dockerfiles.items():
        folder, base = os.path.split(file)
        key, value = ("context", folder or ".") if base == "Dockerfile" else ("dockerfile", file)
        lines += ["", "# It is pushed once it has a repository.", f"[tool.wheelkiln.images.{name}]"]
        lines.append(f"{key} = {_toml(value)}")
    return "\n".join(lines) + "\n"


def _publish_table(version_file: str | None) -> list[str]:
    if version_file is None:
        return []
    if not version_file:
        return ["", "# CI uploads to PyPI when a version is tagged.", "[tool.wheelkiln.publish]"]
    lines = ["", "# CI uploads to PyPI when this version changes.", "[tool.wheelkiln.publish]"]
    return [*lines, f"version-file = {_toml(version_file)}"]


def build_system_for(found: Survey) -> str:
    """Return a `[build-system]` table that requires what setup.py imports.

    Once a pyproject.toml exists, pip builds in isolation, where those packages are missing.
    """
    return (
        f"[build-system]\nrequires = {_toml(found.build_requires)}\n"
        'build-backend = "setuptools.build_meta:__legacy__"\n\n'
    )


def _toml(value: object) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    keys = [key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key) for key in value]
    pairs = (f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True))
    return f"{{ {', '.join(pairs)} }}"
