#include <algorithm>
#include <cmath>

#include "rms_norm.h"

namespace fused_ops {

void forward_cpu(Rows in, float eps, float* y) {
  for (int64_t row = 0; row < in.rows; ++row) {
    const float* x = in.x + row * in.width;
    double squares = 0;
    for (int64_t i = 0; i < in.width; ++i) squares += double(x[i]) * x[i];
    const float scale = in.scale[row] = 1 / std::sqrt(squares / in.width + eps);
    for (int64_t i = 0; i < in.width; ++i) y[row * in.width + i] = x[i] * scale * in.weight[i];
  }
}

void backward_cpu(Rows in, const float* grad_y, float* grad_x, float* grad_weight) {
  std::fill_n(grad_weight, in.width, 0.f);
  for (int64_t row = 0; row < in.rows; ++row) {
    const float* x = in.x + row * in.width;
    const float* grad = grad_y + row * in.width;
    const float scale = in.scale[row];
    double dot = 0;
    for (int64_t i = 0; i < in.width; ++i) dot += double(grad[i]) * in.weight[i] * x[i];
    const float pull = dot * scale * scale / in.width;
    for (int64_t i = 0; i < in.width; ++i) {
      grad_x[row * in.width + i] = scale * (grad[i] * in.weight[i] - x[i] * pull);
      grad_weight[i] += grad[i] * x[i] * scale;
    }
  }
}

}  // namespace fused_ops
