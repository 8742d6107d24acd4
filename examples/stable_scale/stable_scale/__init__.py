"""Scales a tensor, through torch's stable ABI."""

import torch

from . import _C  # noqa: F401


def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    """Return a float32 tensor times a factor."""
    return torch.ops.stable_scale.scale(x, factor)
