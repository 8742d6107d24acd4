"""The names by which a merged wheel is addressed at run time."""

from wheelkiln.model.cell import CPU, Cell

from .filenames import WheelName


def selector_name(filename: str) -> str:
    """Return the name of the package in a merged wheel that chooses its variant."""
    return f"_{WheelName.of(filename).project}_variants"


def cuda_variable(filename: str) -> str:
    """Return the variable with which a user chooses among a merged wheel's CUDA versions."""
    return f"{WheelName.of(filename).project.upper()}_WHEEL_CUDA"


def cuda_choice(filename: str, cell: Cell) -> dict[str, str]:
    """Return the variables that make a merged wheel choose a cell's CUDA."""
    return {cuda_variable(filename): cell.cuda or CPU} if cell.cuda or cell.is_cpu else {}
