"""Scales an array, through JAX's foreign function interface."""

import ctypes
from pathlib import Path

import jax
import numpy as np

_library = ctypes.CDLL(str(Path(__file__).with_name("libscale.so")))
jax.ffi.register_ffi_target("jax_scale", jax.ffi.pycapsule(_library.ScaleCpu), platform="cpu")
jax.ffi.register_ffi_target("jax_scale", jax.ffi.pycapsule(_library.ScaleGpu), platform="CUDA")


def scale(x: jax.Array, factor: float) -> jax.Array:
    """Return `factor * x`, for an array of float32."""
    result = jax.ShapeDtypeStruct(x.shape, x.dtype)
    call = jax.ffi.ffi_call("jax_scale", result, vmap_method="broadcast_all")
    return call(x, factor=np.float32(factor))
