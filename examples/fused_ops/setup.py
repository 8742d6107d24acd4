import os

from setuptools import setup

if os.environ.get("BUILD_EXT") == "1":
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension

    extension = CUDAExtension(
        "fused_ops._C",
        ["csrc/module.cu", "csrc/rms_norm_kernels.cu", "csrc/rms_norm_cpu.cpp"],
        extra_compile_args={"cxx": ["-O3"], "nvcc": ["-O2"]},
    )
    setup(ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
else:
    setup()
