"""The parts of the launcher that the rest of wheelkiln may import."""

from . import paths
from .archs import Arch
from .events import CompileStats, linked_folder
from .leases import Leases, leases_for
from .locks import Lock
from .machine import GIB, Machine
from .settings import REMOTE_TOKEN_VARIABLE, Settings, remote_secret_variables, remote_variables
from .store import Store

__all__ = [
    "GIB",
    "REMOTE_TOKEN_VARIABLE",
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
    "remote_secret_variables",
    "remote_variables",
]
