"""Measures the cores and memory that this process may use, within its cgroups' limits."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

GIB = 1 << 30


class Memory(NamedTuple):
    """Total and currently available memory, in bytes."""

    total: int
    available: int


class Machine:
    """Reads this machine's resources from `proc/` and `sys/` under `root`."""

    def __init__(self, root: str = "/") -> None:
        self._root = root

    def cores(self) -> int:
        """Return the number of usable cores, given the CPU affinity and cgroup quotas."""
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        for group in self._cgroups("cpu"):
            quota = self._read(group, "cpu.max").split() or [
                self._read(group, "cpu.cfs_quota_us"),
                self._read(group, "cpu.cfs_period_us"),
            ]
            if quota[0].isdigit():
                cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
        return max(1, cores)

    def memory(self) -> Memory:
        """Return the total and available memory, reduced to the tightest cgroup limit."""
        info = _parse_counters(self._read("proc", "meminfo"))
        if "MemAvailable:" in info:
            total, available = info["MemTotal:"] * 1024, info["MemAvailable:"] * 1024
        else:
            total = available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        for group in self._cgroups("memory"):
            limits = [
                self._read(group, name)
                for name in ("memory.max", "memory.high", "memory.limit_in_bytes")
            ]
            for limit in (int(text) for text in limits if text.isdigit()):
                total = min(total, limit)
                available = min(available, limit - self._unreclaimable(group))
        return Memory(total, max(0, available))

    def _unreclaimable(self, group: str) -> int:
        """Return the bytes that a cgroup uses, less the caches that the kernel can free."""
        used = self._read(group, "memory.current") or self._read(group, "memory.usage_in_bytes")
        stat = _parse_counters(self._read(group, "memory.stat"))
        page_cache = sum(
            stat.get(f"total_{name}", stat.get(name, 0))
            for name in ("active_file", "inactive_file", "slab_reclaimable")
        )
        return max(0, int(used or 0) - page_cache)

    def _cgroups(self, controller: str) -> Iterator[str]:
        """Yield the folders of this process's cgroup and its ancestors, for cgroup v1 or v2.

        Inside a container, only the top folder exists.
        """
        for line in self._read("proc/self", "cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = "sys/fs/cgroup/" + (controller if controllers else "")
                parts = [part for part in path.split("/") if part]
                for depth in range(len(parts) + 1):
                    yield os.path.join(mount, *parts[:depth])

    def _read(self, folder: str, name: str) -> str:
        """Return a file's stripped text, or an empty string if it can't be read."""
        try:
            with open(os.path.join(self._root, folder, name), encoding="utf-8") as file:
                return file.read().strip()
        except OSError:
            return ""


def _parse_counters(text: str) -> dict[str, int]:
    """Parse lines of the form `name number`, as in meminfo and memory.stat."""
    rows = (line.split() for line in text.splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def resident_bytes(pid: int) -> int:
    """Return the private memory of a process and its descendants, or 0 if it has exited."""
    try:
        with open(f"/proc/{pid}/statm", encoding="ascii") as file:
            _, resident, shared = map(int, file.read().split()[:3])
    except (OSError, ValueError):
        return 0
    own = (resident - shared) * os.sysconf("SC_PAGE_SIZE")
    return own + sum(map(resident_bytes, _children(pid)))


def _children(pid: int) -> list[int]:
    with suppress(OSError), open(f"/proc/{pid}/task/{pid}/children", encoding="ascii") as file:
        return [int(child) for child in file.read().split()]
    # Some kernels lack the `children` file, so scan /proc. A child's id is higher than its parent's
    # unless ids wrapped around. Missing a child is safe: its lease stays larger, so other steps
    # only wait longer.
    children = []
    for name in os.listdir("/proc"):
        if name.isdigit() and int(name) > pid:
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == pid:
                    children.append(int(name))
    return children
