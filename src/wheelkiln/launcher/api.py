"""The parts of the launcher that the rest of wheelkiln may import."""

from . import paths
from .archs import Arch, GpuRecord, gpu_setting_pattern
from .events import CompileStats, linked_folder
from .leases import Leases, leases_for
from .locks import Lock
from .machine import GIB, Machine
from .settings import NESTED_VARIABLE, Settings
from .store import Store

__all__ = [
    "GIB",
    "NESTED_VARIABLE",
    "Arch",
    "CompileStats",
    "GpuRecord",
    "Leases",
    "Lock",
    "Machine",
    "Settings",
    "Store",
    "gpu_setting_pattern",
    "leases_for",
    "linked_folder",
    "paths",
]
