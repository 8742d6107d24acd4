import fused_ops
import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_extension_is_compiled():
    assert fused_ops.COMPILED


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("shape", [(1, 1), (7, 33), (2, 5, 1000), (0, 8)])
def test_values_and_gradients_agree_with_pytorch(device, shape):
    torch.manual_seed(0)
    x = torch.randn(shape, device=device, requires_grad=True)
    weight = torch.randn(shape[-1], device=device, requires_grad=True)
    grad = torch.randn(shape, device=device)

    ours = fused_ops.rms_norm(x, weight, 1e-5)
    theirs = torch.nn.functional.rms_norm(x, shape[-1:], weight, 1e-5)

    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours, (x, weight), grad),
        torch.autograd.grad(theirs, (x, weight), grad),
        atol=1e-4,
        rtol=1e-4,
    )


def test_a_weight_of_the_wrong_length_is_refused():
    with pytest.raises(RuntimeError, match="last dimension"):
        fused_ops.rms_norm(torch.ones(2, 4), torch.ones(3))
