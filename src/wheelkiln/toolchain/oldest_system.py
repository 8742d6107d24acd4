"""Runs a program on the oldest system that manylinux_2_28 allows, with no container."""

import re
from collections.abc import Sequence
from pathlib import Path

from wheelkiln.runtime.base import Runtime

from .conda import conda_prefix
from .manylinux import GLIBC_MINOR


def oldest_system_command(
    runtime: Runtime, sysroot: Path, more_folders: Sequence[str]
) -> list[str]:
    """Return the words that run a program with manylinux_2_28's glibc, and its libstdc++ on x86_64.

    The libraries in `more_folders` are found too.
    """
    folders = [str(sysroot / "lib64"), *more_folders]
    if runtime.platform == "x86_64":
        # AlmaLinux 8, on which the policy is based, has gcc 8.5's.
        specs = ["libstdcxx-ng 8.5.*", "libgcc-ng 8.5.*"]
        old = conda_prefix(runtime, "libstdc++-8.5", specs, _remove_openmp)
        folders.insert(0, str(old / "lib"))
    # https://man7.org/linux/man-pages/man8/ld.so.8.html
    return [f"{sysroot}/lib64/ld-2.{GLIBC_MINOR}.so", "--library-path", ":".join(folders)]


def _remove_openmp(prefix: Path) -> None:
    """Leave only libraries that the policy promises, so that a wheel can't lean on the others."""
    for name in ("gomp", "quadmath", "itm"):
        for file in prefix.glob(f"lib/lib{name}.so*"):
            file.unlink()


def runtime_glibc(runtime: Runtime) -> int | None:
    """Return the minor version of the runtime's own glibc, or None if it has none."""
    version = re.fullmatch(r"glibc 2\.(\d+).*", runtime.ask(["getconf", "GNU_LIBC_VERSION"]) or "")
    return int(version[1]) if version else None
