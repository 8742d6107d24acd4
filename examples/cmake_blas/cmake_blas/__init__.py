"""A linear layer with a ReLU."""

import ctypes
from pathlib import Path

import numpy as np

_library = ctypes.CDLL(str(Path(__file__).with_name("liblinear.so")))


def gpu_count() -> int:
    """Return how many GPUs the CUDA runtime can use."""
    return _library.gpu_count()


def linear_relu(x: np.ndarray, w: np.ndarray, *, on_gpu: bool = False) -> np.ndarray:
    """Return `relu(x @ w)` in float32."""
    x, w = (np.ascontiguousarray(matrix, np.float32) for matrix in (x, w))
    if x.ndim != 2 or w.ndim != 2 or x.shape[1] != w.shape[0]:
        raise ValueError(f"can't multiply {x.shape} by {w.shape}")
    y = np.empty((x.shape[0], w.shape[1]), np.float32)
    function = _library.linear_relu_gpu if on_gpu else _library.linear_relu_cpu
    if function(x.ctypes, w.ctypes, y.ctypes, *x.shape, w.shape[1]):
        raise RuntimeError("a call to CUDA failed")
    return y
