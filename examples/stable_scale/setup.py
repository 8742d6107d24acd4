from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

extension = CUDAExtension(
    "stable_scale._C",
    ["csrc/module.cpp", "csrc/scale.cu"],
    # TORCH_TARGET_VERSION hides what torch 2.10 lacks. USE_CUDA declares torch's CUDA functions.
    define_macros=[("TORCH_TARGET_VERSION", "0x020a000000000000"), ("USE_CUDA", None)],
    py_limited_api=True,
)
setup(
    ext_modules=[extension],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
