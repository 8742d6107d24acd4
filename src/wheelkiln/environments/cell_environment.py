"""Creates a virtual environment that holds only the cell's framework."""

from pathlib import Path

from wheelkiln.config.schema import Config
from wheelkiln.frameworks import framework_of
from wheelkiln.model.cell import Cell
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.python import Python
from wheelkiln.toolchain.venv import Environment


def environment_step(cell: Cell) -> str:
    """Return what the progress line says while `cell_environment` runs."""
    return f"installing {cell.framework.name}" if cell.framework else "creating the environment"


def cell_environment(
    runtime: Runtime, config: Config, cell: Cell, python: Python, path: Path
) -> tuple[Environment, str | None]:
    """Return the new environment, and the exact version of its framework."""
    environment, framework = Environment(runtime, python, path), framework_of(cell)
    return environment, framework.install(environment, cell, config) if framework else None
