"""The parts of the launcher that the rest of wheelkiln may import."""

from . import paths
from .archs import Arch
from .events import CompileStats, linked_folder
from .leases import Leases, leases_for
from .locks import Lock
from .machine import GIB, Machine
from .settings import Settings
from .store import Store

__all__ = [
    "GIB",
    "Arch",
    "CompileStats",
    "Leases",
    "Lock",
    "Machine",
    "Settings",
    "Store",
    "leases_for",
    "linked_folder",
    "paths",
]
