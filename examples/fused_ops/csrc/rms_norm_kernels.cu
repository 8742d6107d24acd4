#include "rms_norm.h"

namespace fused_ops {
namespace {

constexpr int kThreads = 256;
constexpr int kWarp = 32;

// Every thread of the block gets the sum.
__device__ float block_sum(float value) {
  __shared__ float warp_sums[kThreads / kWarp];
  for (int offset = kWarp / 2; offset > 0; offset /= 2) {
    value += __shfl_down_sync(0xffffffff, value, offset);
  }
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  float total = 0;
  for (float sum : warp_sums) total += sum;
  return total;
}

__global__ void forward_kernel(Rows in, float eps, float* __restrict__ y) {
  const int64_t start = blockIdx.x * in.width;
  const float* x = in.x + start;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < in.width; i += kThreads) squares += x[i] * x[i];
  const float scale = rsqrtf(block_sum(squares) / in.width + eps);
  if (threadIdx.x == 0) in.scale[blockIdx.x] = scale;
  for (int64_t i = threadIdx.x; i < in.width; i += kThreads) {
    y[start + i] = x[i] * scale * in.weight[i];
  }
}

__global__ void input_gradient_kernel(Rows in, const float* grad_y, float* __restrict__ grad_x) {
  const int64_t start = blockIdx.x * in.width;
  const float* x = in.x + start;
  const float* grad = grad_y + start;
  const float scale = in.scale[blockIdx.x];
  float dot = 0;
  for (int64_t i = threadIdx.x; i < in.width; i += kThreads) dot += grad[i] * in.weight[i] * x[i];
  const float pull = block_sum(dot) * scale * scale / in.width;
  for (int64_t i = threadIdx.x; i < in.width; i += kThreads) {
    grad_x[start + i] = scale * (grad[i] * in.weight[i] - x[i] * pull);
  }
}

}  // namespace

void forward_cuda(Rows in, float eps, float* y, cudaStream_t stream) {
  if (in.rows > 0) forward_kernel<<<in.rows, kThreads, 0, stream>>>(in, eps, y);
}

void input_gradient_cuda(Rows in, const float* grad_y, float* grad_x, cudaStream_t stream) {
  if (in.rows > 0) input_gradient_kernel<<<in.rows, kThreads, 0, stream>>>(in, grad_y, grad_x);
}

}  // namespace fused_ops
