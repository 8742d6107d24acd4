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

_GIVE_THE_CAPABILITY = ("get_device_capability", "get_device_properties")


def record(answer: Any) -> None:
    """Add a compute capability that the build has learnt to the launcher's `GpuRecord`."""
    major, minor = answer if isinstance(answer, tuple) else (answer.major, answer.minor)
    if path := os.environ.get("WHEELKILN_GPU_RECORD"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(f"{major}{minor}\n")


def describe_a_gpu(cuda: Any, capability: int, is_told: Callable[[str], bool]) -> None:
    """Replace the functions of `torch.cuda` that ask which GPUs there are."""
    major, minor = divmod(capability, 10)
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

    def stand_in(question: str, answer: object) -> Callable[..., object]:
        original = getattr(cuda, question)

        def function(*args: object, **kwargs: object) -> object:
            is_own = is_told(sys._getframe(1).f_code.co_filename)
            result = answer if is_own and not has_gpu() else original(*args, **kwargs)
            if is_own and question in _GIVE_THE_CAPABILITY:
                record(result)
            return result

        # Some of the originals have a cache, which torch clears through an attribute.
        function.__dict__.update(original.__dict__)
        return function

    for function, answer in answers.items():
        if hasattr(cuda, function):
            setattr(cuda, function, stand_in(function, answer))


def pretend_a_gpu(capability: int, is_told: Callable[[str], bool]) -> None:
    """Patch `torch.cuda` once it is imported. `is_told` is given the file of each caller."""

    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch.cuda" else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: object) -> None:
                execute(module)
                describe_a_gpu(module, capability, is_told)

            loader.exec_module = exec_module
        return spec

    finder: Any = SimpleNamespace(find_spec=find_spec)
    sys.meta_path.insert(0, finder)


def is_outside_packages(file: str) -> bool:
    """Return whether a file lies outside the folder that torch is installed in."""
    packages = os.path.dirname(sys.modules["torch"].__path__[0])
    return not file.startswith(packages + os.sep)


if "WHEELKILN_CAPABILITY" in os.environ and os.environ.get("WHEELKILN_PRETEND_GPU") != "0":
    pretend_a_gpu(int(os.environ["WHEELKILN_CAPABILITY"]), is_outside_packages)
