"""Finds the CUDA that an installed torch is built for, without importing it."""

from __future__ import annotations


def framework_cuda(folder: str, packages: list[str]) -> str | None:
    """Return a version such as "13.0", or "cpu". `folder` is that of the package."""
    with open(f"{folder}/version.py", encoding="utf-8") as file:
        for line in file:
            if line.startswith(("cuda:", "cuda ", "cuda=")):
                value = line.rpartition("=")[2].strip(" \n'\"")
                return value if value[:1].isdigit() else "cpu"
    return "cpu"
