"""Train a small network with `rms_norm`, beside a twin that uses PyTorch's, and compare them.

On a GPU it runs the CUDA kernels, and then trains a wider network in bfloat16 too.
"""

import fused_ops
import torch
from torch import nn

STEPS = 60


class Network(nn.Module):
    def __init__(self, width: int, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.first, self.last = nn.Linear(16, width), nn.Linear(width, 4)
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.first(x)
        if self.fused:
            hidden = fused_ops.rms_norm(hidden, self.weight, 1e-6)
        else:
            hidden = nn.functional.rms_norm(hidden, self.weight.shape, self.weight, 1e-6)
        return self.last(hidden.tanh())


def train(device: str, width: int, *, fused: bool, bfloat16: bool = False) -> torch.Tensor:
    torch.manual_seed(0)
    inputs = torch.randn(256, 16, device=device)
    targets = (inputs @ torch.randn(16, 4, device=device) / 4).tanh()
    network = Network(width, fused).to(device)
    optimiser = torch.optim.SGD(network.parameters(), lr=8 / width, momentum=0.8)
    losses = []
    for _ in range(STEPS):
        with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
            loss = nn.functional.mse_loss(network(inputs).float(), targets)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    print(f"{device}, {fused=}, {bfloat16=}: loss {losses[0]:.4f} to {losses[-1]:.4f}")
    assert losses[-1] < losses[0] / 5, "it didn't learn"
    return torch.tensor(losses)


if __name__ == "__main__":
    assert fused_ops.COMPILED, "install fused-ops with BUILD_EXT=1"
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ours, theirs = (train(device, 64, fused=fused) for fused in (True, False))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-5)
    if device == "cuda" and torch.cuda.is_bf16_supported():
        train(device, 4096, fused=True, bfloat16=True)
    else:
        print("skipped: bfloat16, which needs a GPU")
