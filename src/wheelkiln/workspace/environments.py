"""A cell's environment, with nothing in it but the cell's framework."""

from pathlib import Path

from ..config.cells import Cell, torch_facts
from ..config.schema import Config
from ..runtime.base import Runtime
from ..runtime.environment import Environment
from ..runtime.pythons import Python
from ..runtime.tensorflow import install_tensorflow
from ..runtime.torch import TorchRequest, install_torch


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
