#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#include "rms_norm.h"

namespace fused_ops {
namespace {

constexpr int kColumnsPerBlock = 128;

// A thread a column, with no atomics, so that the result is the same on every run.
__global__ void weight_gradient_kernel(Rows in, const float* grad_y, float* grad_weight) {
  const int64_t column = int64_t(blockIdx.x) * kColumnsPerBlock + threadIdx.x;
  if (column >= in.width) return;
  float sum = 0;
  for (int64_t row = 0; row < in.rows; ++row) {
    const int64_t at = row * in.width + column;
    sum += grad_y[at] * in.x[at] * in.scale[row];
  }
  grad_weight[column] = sum;
}

float* floats(const at::Tensor& tensor, const at::Tensor& x) {
  TORCH_CHECK(tensor.is_contiguous() && tensor.device() == x.device(),
              "tensors must be contiguous, and on one device");
  return tensor.data_ptr<float>();
}

Rows describe(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& scale) {
  TORCH_CHECK(x.dim() == 2 && x.size(1) > 0 && weight.numel() == x.size(1),
              "weight must be as long as the last dimension of x");
  TORCH_CHECK(scale.numel() == x.size(0), "scale must have a value for each row");
  return {floats(x, x), floats(weight, x), floats(scale, x), x.size(0), x.size(1)};
}

std::vector<at::Tensor> forward(const at::Tensor& x, const at::Tensor& weight, double eps) {
  at::Tensor y = at::empty_like(x), scale = at::empty({x.size(0)}, x.options());
  const Rows in = describe(x, weight, scale);
  if (x.is_cuda()) {
    const c10::cuda::CUDAGuard guard(x.device());
    forward_cuda(in, eps, floats(y, x), at::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  } else {
    forward_cpu(in, eps, floats(y, x));
  }
  return {y, scale};
}

std::vector<at::Tensor> backward(const at::Tensor& grad_y, const at::Tensor& x,
                                 const at::Tensor& weight, const at::Tensor& scale) {
  TORCH_CHECK(grad_y.sizes() == x.sizes(), "the gradient must have the shape of x");
  at::Tensor grad_x = at::empty_like(x), grad_weight = at::empty_like(weight);
  const Rows in = describe(x, weight, scale);
  if (x.is_cuda()) {
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = at::cuda::getCurrentCUDAStream();
    input_gradient_cuda(in, floats(grad_y, x), floats(grad_x, x), stream);
    const int blocks = (in.width + kColumnsPerBlock - 1) / kColumnsPerBlock;
    weight_gradient_kernel<<<blocks, kColumnsPerBlock, 0, stream>>>(in, floats(grad_y, x),
                                                                    floats(grad_weight, x));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  } else {
    backward_cpu(in, floats(grad_y, x), floats(grad_x, x), floats(grad_weight, x));
  }
  return {grad_x, grad_weight};
}

}  // namespace
}  // namespace fused_ops

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("forward", &fused_ops::forward);
  module.def("backward", &fused_ops::backward);
}
