"""Finds the CUDA that an installed JAX uses, without importing it."""

from __future__ import annotations


def framework_cuda(folder: str, packages: list[str]) -> str | None:
    """Return the major version of its newest CUDA plug-in, or None if it has none.

    `packages` lists the folder that JAX is installed in.
    """
    majors = [
        name[len("jax_cuda") : -len("_plugin")]
        for name in packages
        if name.startswith("jax_cuda") and name.endswith("_plugin")
    ]
    return max(majors, default=None)
