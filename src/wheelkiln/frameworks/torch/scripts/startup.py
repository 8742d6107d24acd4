"""Makes `torch.cuda.get_device_capability()` answer on a machine with no GPU.

Some `setup.py` files call it regardless. The answer is the highest architecture being built.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def patch_device_capability(cuda: Any) -> None:
    """Make `get_device_capability` return WHEELKILN_CAPABILITY when there is no GPU."""
    original = cuda.get_device_capability
    capability = divmod(int(os.environ["WHEELKILN_CAPABILITY"]), 10)

    def get_device_capability(device: object = None) -> object:
        return original(device) if cuda.is_available() else capability

    cuda.get_device_capability = get_device_capability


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
                patch_device_capability(module)

            loader.exec_module = exec_module
        return spec


if "WHEELKILN_CAPABILITY" in os.environ:
    sys.meta_path.insert(0, TorchCudaFinder)
