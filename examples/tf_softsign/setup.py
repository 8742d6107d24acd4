import os
import shlex
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildOp(build_ext):
    """An op library is loaded by its path, and is no Python module."""

    def get_ext_filename(self, name: str) -> str:
        return name.replace(".", "/") + ".so"

    def build_extension(self, extension: Extension) -> None:
        # wheelkiln sets these from tf.sysconfig.
        compiling, linking = (shlex.split(os.environ[name]) for name in ("TF_CFLAGS", "TF_LFLAGS"))
        cuda = os.environ["CUDA_HOME"]
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        kernel = os.path.join(self.build_temp, "kernel.o")
        self.spawn(["nvcc", "-c", "csrc/kernel.cu", "-o", kernel, "-O2", "-Xcompiler", "-fPIC"])
        extension.extra_objects = [kernel]
        extension.extra_compile_args = [*compiling, f"-I{cuda}/include", "-O1", "-g0"]
        # With the runtime linked in, the op also loads on a machine that has no CUDA.
        extension.extra_link_args = [*linking, f"-L{cuda}/lib64", "-lcudart_static", "-ldl", "-lrt"]
        super().build_extension(extension)


setup(ext_modules=[Extension("tf_softsign._op", ["csrc/op.cc"])], cmdclass={"build_ext": BuildOp})
