"""Builds the kernel files of a real package that `sample.json` names into a bare module."""

import json
import os
import time
from pathlib import Path

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

sample = json.loads(Path("sample.json").read_text())


class TimedBuild(BuildExtension):
    def build_extensions(self):
        started = time.monotonic()
        super().build_extensions()
        print(f"\ncompile phase: {time.monotonic() - started:.3f}", flush=True)


extension = CUDAExtension(
    "sample",
    [*sample["kernels"], "module.cpp"],
    include_dirs=[os.path.abspath(folder) for folder in sample["include"]],
    extra_compile_args={"cxx": [], "nvcc": sample["flags"]},
)
setup(
    name="sample",
    version="1",
    packages=[],
    ext_modules=[extension],
    cmdclass={"build_ext": TimedBuild},
)
