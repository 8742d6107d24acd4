"""Python imports this at the start of each process of the build.

It notes which modules were imported, since an edit to one may change the build. And since some
`setup.py` files ask torch for the GPU's capability, it has torch answer that without a GPU.
"""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


def note_imports() -> None:
    with suppress(OSError), open(os.environ["WHEELKILN_IMPORTS"], "ab", buffering=0) as notes:
        files = [getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values())]
        paths = [os.path.abspath(file) for file in files if isinstance(file, str)]
        notes.write(os.fsencode("\0".join(paths) + "\0"))


def answer_without_a_gpu(cuda: Any) -> None:
    ask = cuda.get_device_capability
    capability = divmod(int(os.environ["WHEELKILN_CAPABILITY"]), 10)

    def get_device_capability(device: object = None) -> object:
        return ask(device) if cuda.is_available() else capability

    cuda.get_device_capability = get_device_capability


class TorchCudaFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "torch.cuda" else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: object) -> None:
                execute(module)
                answer_without_a_gpu(module)

            loader.exec_module = exec_module
        return spec


def hand_over() -> None:
    """The environment may have a module of this name too."""
    ours = sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    try:
        import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = ours


if "WHEELKILN_IMPORTS" in os.environ:
    atexit.register(note_imports)
if "WHEELKILN_CAPABILITY" in os.environ:
    sys.meta_path.insert(0, TorchCudaFinder)
hand_over()
