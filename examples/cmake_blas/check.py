"""Compare the layer with NumPy, on the CPU and on a GPU if there is one."""

import numpy as np
from cmake_blas import gpu_count, linear_relu

random = np.random.default_rng(0)
x, w = random.normal(size=(5, 7)), random.normal(size=(7, 3))
expected = np.maximum(x @ w, 0)

np.testing.assert_allclose(linear_relu(x, w), expected, atol=1e-5)
print("agrees on the CPU")
if gpu_count():
    np.testing.assert_allclose(linear_relu(x, w, on_gpu=True), expected, atol=1e-5)
    print("agrees on the GPU")
else:
    print("skipped the GPU: there is none")
