"""Finds the CUDA that an installed TensorFlow is built for, without importing it."""

from __future__ import annotations


def framework_cuda(folder: str, packages: list[str]) -> str | None:
    """Return a version such as "12.2", or None. `folder` is that of the package."""
    try:
        with open(f"{folder}/python/platform/build_info.py", encoding="utf-8") as file:
            words = file.read().replace('"', "'").split("'")
    except OSError:
        return None
    return words[words.index("cuda_version") + 2] if "cuda_version" in words else None
