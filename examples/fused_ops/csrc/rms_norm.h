#pragma once

#include <cstdint>

struct CUstream_st;

namespace fused_ops {

// Contiguous rows of float32. `scale` holds each row's 1 / sqrt(mean(x^2) + eps).
struct Rows {
  const float* x;
  const float* weight;
  float* scale;
  int64_t rows;
  int64_t width;
};

void forward_cpu(Rows in, float eps, float* y);
void backward_cpu(Rows in, const float* grad_y, float* grad_x, float* grad_weight);

void forward_cuda(Rows in, float eps, float* y, CUstream_st* stream);
void input_gradient_cuda(Rows in, const float* grad_y, float* grad_x, CUstream_st* stream);

}  // namespace fused_ops
