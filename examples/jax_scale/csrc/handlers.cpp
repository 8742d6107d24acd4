#include "kernel.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

static ffi::Error scale_on_cpu(Floats x, ffi::Result<Floats> y, float factor) {
  for (size_t i = 0; i < x.element_count(); ++i) y->typed_data()[i] = factor * x.typed_data()[i];
  return ffi::Error::Success();
}

static ffi::Error scale_on_gpu(cudaStream_t stream, Floats x, ffi::Result<Floats> y, float factor) {
  cudaError_t status =
      launch_scale(stream, x.typed_data(), y->typed_data(), x.element_count(), factor);
  if (status != cudaSuccess) return ffi::Error::Internal(cudaGetErrorString(status));
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(ScaleCpu, scale_on_cpu,
                              ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Attr<float>("factor"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(ScaleGpu, scale_on_gpu,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<cudaStream_t>>()
                                  .Arg<Floats>()
                                  .Ret<Floats>()
                                  .Attr<float>("factor"));
