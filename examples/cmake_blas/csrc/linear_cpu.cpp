#include <algorithm>

// y = relu(x w), for row-major x (rows by inner) and w (inner by columns).
extern "C" int linear_relu_cpu(const float* x, const float* w, float* y, int rows, int inner,
                               int columns) {
  for (long row = 0; row < rows; ++row) {
    for (long column = 0; column < columns; ++column) {
      float sum = 0;
      for (long i = 0; i < inner; ++i) sum += x[row * inner + i] * w[i * columns + column];
      y[row * columns + column] = std::max(sum, 0.0f);
    }
  }
  return 0;
}
