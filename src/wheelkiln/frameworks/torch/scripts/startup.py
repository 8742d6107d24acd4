"""Makes `torch.cuda` describe a GPU to a build's own scripts on a machine that has none.

Many `setup.py` files compile their kernels only if they find a GPU, and for its architecture. They
are told of one with the highest architecture being built. torch itself and other installed
packages still get the truth, since they would go on to use the GPU.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import SimpleNamespace
from typing import Any, Callable


def describe_a_gpu(cuda: Any) -> None:
    """Replace the functions of `torch.cuda` that ask which GPUs there are."""
    major, minor = divmod(int(os.environ["WHEELKILN_CAPABILITY"]), 10)
    name = f"GPU of compute capability {major}.{minor}"
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (major, minor),
        "get_device_name": name,
        "get_device_properties": SimpleNamespace(major=major, minor=minor, name=name),
    }
    has_gpu = cuda.is_available
    # `__file__` is PACKAGES/torch/cuda/__init__.py.
    packages = os.path.dirname(os.path.dirname(os.path.dirname(cuda.__file__))) + os.sep

    def stand_in(original: Callable[..., object], answer: object) -> Callable[..., object]:
        def function(*args: object, **kwargs: object) -> object:
            is_installed = sys._getframe(1).f_code.co_filename.startswith(packages)
            return original(*args, **kwargs) if is_installed or has_gpu() else answer

        # Some of the originals have a cache, which torch clears through an attribute.
        function.__dict__.update(original.__dict__)
        return function

    for function, answer in answers.items():
        if hasattr(cuda, function):
            setattr(cuda, function, stand_in(getattr(cuda, function), answer))


class TorchCudaFinder:
    """An import hook that patches `torch.cuda` as soon as it has been imported."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of `torch.cuda`, with a loader that patches the module."""
        spec = PathFinder.find_spec(name, path) if name == "torch.cuda" else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: object) -> None:
                execute(module)
                describe_a_gpu(module)

            loader.exec_module = exec_module
        return spec


if "WHEELKILN_CAPABILITY" in os.environ and os.environ.get("WHEELKILN_PRETEND_GPU") != "0":
    sys.meta_path.insert(0, TorchCudaFinder)
