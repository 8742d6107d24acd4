"""Two processes take half of a batch each. Their summed gradient must be the whole batch's.

With two GPUs they talk through NCCL; with one they share it, and with none they use the CPU.
"""

import fused_ops
import torch
import torch.distributed as dist

if __name__ == "__main__":
    assert fused_ops.COMPILED, "install fused-ops with BUILD_EXT=1"
    gpus = torch.cuda.device_count()
    dist.init_process_group("nccl" if gpus >= 2 else "gloo")
    rank, processes = dist.get_rank(), dist.get_world_size()
    assert processes == 2
    device = torch.device("cuda", rank % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)

    torch.manual_seed(0)
    batch = torch.randn(64, 128).to(device)
    weight = torch.randn(128).to(device).requires_grad_()

    share = fused_ops.rms_norm(batch.chunk(processes)[rank], weight, 1e-6)
    [gradient] = torch.autograd.grad(share.square().sum(), weight)
    dist.all_reduce(gradient)

    whole = torch.nn.functional.rms_norm(batch, weight.shape, weight, 1e-6)
    [expected] = torch.autograd.grad(whole.square().sum(), weight)
    torch.testing.assert_close(gradient, expected, rtol=1e-4, atol=1e-4)
    print(f"rank {rank} on {device}, over {dist.get_backend()}: the gradients agree")
    dist.destroy_process_group()
