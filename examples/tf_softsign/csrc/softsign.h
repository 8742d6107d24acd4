#pragma once
#include <cuda_runtime_api.h>

#include <cstdint>

__host__ __device__ inline float ScaledSoftsign(float x, float scale) {
  return scale * x / (1 + (x < 0 ? -x : x));
}

cudaError_t LaunchScaledSoftsign(const float* x, float* y, int64_t count, float scale,
                                 cudaStream_t stream);
