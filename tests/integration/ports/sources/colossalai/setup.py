import os

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class WithKernel(build_ext):
    def build_extension(self, extension):
        os.makedirs(self.build_temp, exist_ok=True)
        kernel = os.path.join(self.build_temp, "norm.o")
        self.spawn(["nvcc", "-c", "colossalai/kernel/norm.cu", "-Xcompiler=-fPIC", "-o", kernel])
        extension.extra_objects = [kernel]
        extension.library_dirs = [os.environ["CUDA_HOME"] + "/lib64"]
        extension.libraries = ["cudart_static", "stdc++"]
        super().build_extension(extension)


extensions = []
if int(os.environ.get("BUILD_EXT", "0")):
    extensions = [Extension("colossalai._C", ["colossalai/kernel/module.c"])]

setup(
    name="colossalai",
    version="1.0",
    packages=["colossalai"],
    ext_modules=extensions,
    cmdclass={"build_ext": WithKernel},
)
