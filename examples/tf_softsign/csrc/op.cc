#define EIGEN_USE_GPU
#include "softsign.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

namespace tf = tensorflow;

REGISTER_OP("ScaledSoftsign")
    .Input("x: float")
    .Attr("scale: float = 1.0")
    .Output("y: float")
    .SetShapeFn(tf::shape_inference::UnchangedShape);

template <bool kOnGpu>
class ScaledSoftsignOp : public tf::OpKernel {
 public:
  explicit ScaledSoftsignOp(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("scale", &scale_));
  }

  void Compute(tf::OpKernelContext* context) override {
    const tf::Tensor& input = context->input(0);
    tf::Tensor* output = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, input.shape(), &output));
    const float* x = input.flat<float>().data();
    float* y = output->flat<float>().data();
    if constexpr (kOnGpu) {
      const cudaError_t status = LaunchScaledSoftsign(x, y, input.NumElements(), scale_,
                                                      context->eigen_gpu_device().stream());
      OP_REQUIRES(context, status == cudaSuccess, tf::errors::Internal(cudaGetErrorString(status)));
    } else {
      for (int64_t i = 0; i < input.NumElements(); ++i) y[i] = ScaledSoftsign(x[i], scale_);
    }
  }

 private:
  float scale_;
};

REGISTER_KERNEL_BUILDER(Name("ScaledSoftsign").Device(tf::DEVICE_CPU), ScaledSoftsignOp<false>);
REGISTER_KERNEL_BUILDER(Name("ScaledSoftsign").Device(tf::DEVICE_GPU), ScaledSoftsignOp<true>);
