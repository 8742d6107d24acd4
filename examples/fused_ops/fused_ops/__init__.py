"""Fused RMSNorm for PyTorch."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

__all__ = ["COMPILED", "rms_norm"]

# An extension that is there but fails to import is an error, and no reason to fall back.
COMPILED = find_spec("fused_ops._C") is not None
_C: Any = import_module("fused_ops._C") if COMPILED else None


class _RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        y, scale = _C.forward(x, weight, eps)
        ctx.save_for_backward(x, weight, scale)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        grad_x, grad_weight = _C.backward(grad_y.contiguous(), *ctx.saved_tensors)
        return grad_x, grad_weight, None


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    """Divide `x` by the root mean square of its last dimension, and scale it by `weight`."""
    if not COMPILED or x.dtype == torch.float64:
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight
    rows = x.reshape(-1, x.shape[-1]).float().contiguous()
    return _RMSNorm.apply(rows, weight.float().contiguous(), eps).reshape(x.shape).to(x.dtype)
