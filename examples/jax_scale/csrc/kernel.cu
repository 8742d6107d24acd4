#include "kernel.h"

static __global__ void scale(const float* x, float* y, size_t count, float factor) {
  size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  if (i < count) y[i] = factor * x[i];
}

cudaError_t launch_scale(cudaStream_t stream, const float* x, float* y, size_t count, float factor) {
  if (count) scale<<<(count + 255) / 256, 256, 0, stream>>>(x, y, count, factor);
  return cudaGetLastError();
}
