"""Compare the operator with torch's own product, on a GPU if there is one."""

import torch
from stable_scale import scale

device = "cuda" if torch.cuda.is_available() else "cpu"
x = torch.linspace(-5, 5, 1000, device=device).reshape(10, 100).T
torch.testing.assert_close(scale(x, 3.0), 3 * x)
print(f"agrees on {device}, under torch {torch.__version__}")
