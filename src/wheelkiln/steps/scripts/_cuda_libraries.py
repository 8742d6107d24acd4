"""Loads NVIDIA's libraries where they are installed in another folder than this package.

The package's binaries look for them only beside the package. That misses them after
`pip install --user` or `--target`, and in an environment that sees the system's packages.
"""

from __future__ import annotations

import os
import sys


def load(package: str, libraries: list[str]) -> None:
    """Load each library from the first folder of `sys.path` that has it."""
    for library in libraries:
        folders = [folder for folder in sys.path if os.path.exists(os.path.join(folder, library))]
        if folders and not os.path.isdir(os.path.join(folders[0], package)):
            import ctypes

            ctypes.CDLL(os.path.join(folders[0], library))
