#include <torch/extension.h>

torch::Tensor scale_cuda(const torch::Tensor& input, double factor);

torch::Tensor scale(const torch::Tensor& input, double factor) {
  TORCH_CHECK(input.is_cuda(), "the input must be on a GPU");
  return scale_cuda(input.contiguous(), factor);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("scale", &scale); }
