"""The frameworks that an extension can be built against, one folder each."""

from wheelkiln.config.schema import Config
from wheelkiln.model.cell import Cell

from .base import Framework
from .jax.spec import Jax
from .tensorflow.spec import TensorFlow
from .torch.spec import Torch

FRAMEWORKS: dict[str, Framework] = {
    "torch": Torch(),
    "tensorflow": TensorFlow(),
    "jax": Jax(),
}


def framework_of(cell: Cell) -> Framework | None:
    """Return the framework that a cell builds against, if it has one."""
    return FRAMEWORKS[cell.framework.name] if cell.framework else None


def install_settings(config: Config) -> list[object]:
    """Return the settings that decide which build of a framework gets installed."""
    return [framework.install_settings(config) for framework in FRAMEWORKS.values()]
