"""Writes the text that `init` adds to pyproject.toml."""

import json
import os

from .survey import Survey


def table_for(found: Survey) -> str:
    """Return the `[tool.wheelkiln]` tables for a project."""
    lines = ["[tool.wheelkiln]", f"main-branch = {_toml(found.main_branch)}"]
    if found.cell:
        lines += ["", "[tool.wheelkiln.matrix]"]
        lines += [f"{axis} = {_toml([value])}" for axis, value in found.cell.items()]
    lines += ["", f"[tool.wheelkiln.wheels.{found.name}]", 'source = "."']
    if found.cell:
        lines += [
            "# Runs on Ampere and every later GPU. List those too, and they start without a JIT.",
            'archs = ["8.0+PTX"]',
        ]
    if found.reads_build_ext:
        lines += ["", "[tool.wheelkiln.ext]"]
        if found.cell:
            axes = ", ".join(f"{axis} = {_toml(value)}" for axis, value in found.cell.items())
            lines += [f"cell = {{ {axes} }}", 'archs = ["8.0+PTX"]']
    if found.has_tests:
        lines += ["", "[tool.wheelkiln.tests]", 'command = "pytest tests"']
    if found.examples_root:
        lines += ["", "[tool.wheelkiln.examples]", f"root = {_toml(found.examples_root)}"]
    if found.version_file:
        lines += ["", "# CI uploads to PyPI when this version changes.", "[tool.wheelkiln.publish]"]
        lines.append(f"version-file = {_toml(found.version_file)}")
    for name, file in found.dockerfiles.items():
        folder, base = os.path.split(file)
        key, value = ("context", folder or ".") if base == "Dockerfile" else ("dockerfile", file)
        lines += ["", "# It is pushed once it has a repository.", f"[tool.wheelkiln.images.{name}]"]
        lines.append(f"{key} = {_toml(value)}")
    return "\n".join(lines) + "\n"


def build_system_for(found: Survey) -> str:
    """Return a `[build-system]` table that requires what setup.py imports.

    Once a pyproject.toml exists, pip builds in isolation, where those packages are missing.
    """
    return (
        f"[build-system]\nrequires = {_toml(found.build_requires)}\n"
        'build-backend = "setuptools.build_meta:__legacy__"\n\n'
    )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
