"""The parts of the launcher that the rest of wheelkiln may import."""

from . import paths
from .archs import Arch
from .events import CompileStats, linked_folder
from .locks import Lock
from .machine import GIB, Machine
from .settings import REMOTE_TOKEN_VARIABLE, Settings
from .store import Store

__all__ = [
    "GIB",
    "REMOTE_TOKEN_VARIABLE",
    "Arch",
    "CompileStats",
    "Lock",
    "Machine",
    "Settings",
    "Store",
    "linked_folder",
    "paths",
]
