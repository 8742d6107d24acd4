#include "softsign.h"

namespace {

constexpr int kThreads = 256;

__global__ void Kernel(const float* x, float* y, int64_t count, float scale) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < count) y[index] = ScaledSoftsign(x[index], scale);
}

}  // namespace

cudaError_t LaunchScaledSoftsign(const float* x, float* y, int64_t count, float scale,
                                 cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  Kernel<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(x, y, count, scale);
  return cudaGetLastError();
}
