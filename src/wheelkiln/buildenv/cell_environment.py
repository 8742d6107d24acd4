"""A cell's environment, with nothing in it but the cell's framework."""

from pathlib import Path

from wheelkiln.config.schema import Config
from wheelkiln.frameworks.tensorflow.install import install_tensorflow
from wheelkiln.frameworks.torch.install import TorchRequest, install_torch
from wheelkiln.matrix.cells import Cell, torch_facts
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.venv import Environment


def environment_step(cell: Cell) -> str:
    """What the progress line says while `cell_environment` runs."""
    return f"installing {cell.framework}" if cell.framework else "creating the environment"


def cell_environment(
    runtime: Runtime, config: Config, cell: Cell, python: Python, path: Path
) -> tuple[Environment, str | None]:
    """Gives the framework's exact version too."""
    environment = Environment(runtime, python, path)
    if cell.tensorflow:
        return environment, install_tensorflow(environment, cell.tensorflow)
    if not cell.torch:
        return environment, None
    on_pypi = torch_facts(cell, config.compat).pypi_cuda if cell.platform == "x86_64" else None
    request = TorchRequest(cell.torch, cell.cuda, on_pypi, config.torch_index)
    return environment, install_torch(environment, request).version
