#include <torch/csrc/stable/accelerator.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

using torch::stable::Tensor;

__global__ void scale_kernel(int64_t count, float factor, const float* x, float* y) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) y[i] = factor * x[i];
}

static void scale_on_gpu(int device, int64_t count, float factor, const float* x, float* y) {
    constexpr int threads = 256;
    torch::stable::accelerator::DeviceGuard guard(device);
    void* stream = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(device, &stream));
    scale_kernel<<<(count + threads - 1) / threads, threads, 0, cudaStream_t(stream)>>>(
        count, factor, x, y);
    STD_TORCH_CHECK(cudaGetLastError() == cudaSuccess, "the kernel did not start");
}

static Tensor scale(Tensor input, double factor) {
    STD_TORCH_CHECK(input.scalar_type() == torch::headeronly::ScalarType::Float,
                    "scale takes a float32 tensor");
    Tensor contiguous = torch::stable::contiguous(input);
    Tensor output = torch::stable::empty_like(contiguous);
    const float* x = contiguous.const_data_ptr<float>();
    float* y = output.mutable_data_ptr<float>();
    int64_t count = input.numel();
    if (!input.is_cuda()) {
        for (int64_t i = 0; i < count; ++i) y[i] = float(factor) * x[i];
    } else if (count > 0) {
        scale_on_gpu(input.get_device_index(), count, factor, x, y);
    }
    return output;
}

STABLE_TORCH_LIBRARY(stable_scale, m) { m.def("scale(Tensor input, float factor) -> Tensor"); }
STABLE_TORCH_LIBRARY_IMPL(stable_scale, CPU, m) { m.impl("scale", TORCH_BOX(&scale)); }
STABLE_TORCH_LIBRARY_IMPL(stable_scale, CUDA, m) { m.impl("scale", TORCH_BOX(&scale)); }
