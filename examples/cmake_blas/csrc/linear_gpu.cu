#include <cublas_v2.h>
#include <cuda_runtime.h>

namespace {

__global__ void relu(float* values, size_t count) {
  size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  if (i < count) values[i] = fmaxf(values[i], 0.0f);
}

struct Buffer {
  explicit Buffer(size_t count) : bytes(count * sizeof(float)) {
    if (cudaMalloc(&data, bytes) != cudaSuccess) data = nullptr;
  }
  ~Buffer() { cudaFree(data); }
  float* data = nullptr;
  size_t bytes;
};

}  // namespace

extern "C" int gpu_count() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

// As linear_relu_cpu, on the first GPU. Returns 0 on success.
extern "C" int linear_relu_gpu(const float* x, const float* w, float* y, int rows, int inner,
                               int columns) {
  size_t count = size_t(rows) * columns;
  Buffer x_gpu(size_t(rows) * inner), w_gpu(size_t(inner) * columns), y_gpu(count);
  cublasHandle_t handle;
  if (!x_gpu.data || !w_gpu.data || !y_gpu.data) return 1;
  if (cublasCreate(&handle) != CUBLAS_STATUS_SUCCESS) return 1;
  cudaMemcpy(x_gpu.data, x, x_gpu.bytes, cudaMemcpyHostToDevice);
  cudaMemcpy(w_gpu.data, w, w_gpu.bytes, cudaMemcpyHostToDevice);
  // cuBLAS is column-major, so it is asked for the transposed product.
  const float one = 1, zero = 0;
  cublasStatus_t status = cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, inner, &one,
                                      w_gpu.data, columns, x_gpu.data, inner, &zero, y_gpu.data,
                                      columns);
  relu<<<(count + 255) / 256, 256>>>(y_gpu.data, count);
  cudaMemcpy(y, y_gpu.data, y_gpu.bytes, cudaMemcpyDeviceToHost);
  cublasDestroy(handle);
  return status != CUBLAS_STATUS_SUCCESS || cudaGetLastError() != cudaSuccess;
}
