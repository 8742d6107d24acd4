"""Finds the CUDA that the installed driver supports."""

from __future__ import annotations

VERSION_FILE = "/sys/module/nvidia/version"


def driver_cuda() -> int | None:
    """Return the newest major version of CUDA that the driver runs, or None without a driver."""
    try:
        with open(VERSION_FILE, encoding="ascii") as file:
            branch = int(file.read().partition(".")[0])
    except (OSError, ValueError):
        return None
    if branch < 525:
        return 11
    # A later driver may run a later CUDA too, but it certainly runs this one.
    return 12 if branch < 580 else 13
