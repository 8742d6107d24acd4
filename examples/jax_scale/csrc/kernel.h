#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

// Starts y = factor * x on the stream.
cudaError_t launch_scale(cudaStream_t stream, const float* x, float* y, size_t count, float factor);
