from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="ordinary",
    version="1.0",
    ext_modules=[CUDAExtension("ordinary", ["module.cpp", "scale.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
