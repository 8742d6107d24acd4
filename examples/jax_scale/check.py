"""Compare the handler with JAX's own product, on JAX's default device."""

import jax
import numpy as np
from jax_scale import scale

x = jax.numpy.linspace(-5, 5, 1000).reshape(10, 100)
np.testing.assert_allclose(jax.jit(lambda x: scale(x, 3.0))(x), 3 * x, rtol=1e-6)
print(f"agrees on {x.device}")
