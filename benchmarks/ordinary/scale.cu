#include <torch/extension.h>

template <typename T>
__global__ void scale_kernel(const T* input, T* output, T factor, int64_t size) {
  int64_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < size) output[index] = input[index] * factor;
}

torch::Tensor scale_cuda(const torch::Tensor& input, double factor) {
  auto output = torch::empty_like(input);
  int64_t size = input.numel();
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "scale", [&] {
    scale_kernel<scalar_t><<<(size + 255) / 256, 256>>>(
        input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), factor, size);
  });
  return output;
}
