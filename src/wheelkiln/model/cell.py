"""A cell: one combination of Python, framework, CUDA and platform."""

import os
from typing import NamedTuple

Flag = tuple[str, str | bool | None]
"""A command-line option's name and value."""

CPU = "cpu"
"""The value of the `cuda` axis for a cell that is built without CUDA, beside cells that have it."""

PLATFORM_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}


class Axis(NamedTuple):
    """A cell's framework, and its version."""

    name: str
    """The matrix key, which is also the name of the package."""
    version: str
    short_name: str
    """The name in job ids and in local versions."""

    @property
    def minor(self) -> str:
        return ".".join(self.version.split(".")[:2])


class Cell(NamedTuple):
    python: str
    platform: str
    framework: Axis | None = None
    cuda: str | None = None
    is_cpu: bool = False
    """Whether the `cuda` axis says "cpu". In a matrix that has no such axis, it is False."""

    def to_json(self) -> dict[str, str]:
        values = {"python": self.python}
        if self.framework:
            values[self.framework.name] = self.framework.version
        if self.cuda or self.is_cpu:
            values["cuda"] = self.cuda or CPU
        return values | {"platform": self.platform}

    @property
    def flags(self) -> list[Flag]:
        """The options that choose this cell on the command line."""
        return [(axis, value) for axis, value in self.to_json().items() if axis != "platform"]

    @property
    def label(self) -> str:
        """The cell's part of a job id, such as `py3.12-torch2.14.1-cuda13.0-x86_64`."""
        parts = [f"py{self.python}"]
        if self.framework:
            parts.append(self.framework.short_name + self.framework.version)
        if self.cuda:
            parts.append(f"cuda{self.cuda}")
        elif self.is_cpu:
            parts.append(CPU)
        return "-".join([*parts, self.platform])

    @property
    def local_version(self) -> str:
        """The cell's part of a wheel's version, such as `cu130torch2.14`. It may be empty."""
        cuda = f"cu{self.cuda.replace('.', '')}" if self.cuda else ""
        if self.is_cpu:
            cuda = CPU
        return cuda + (self.framework.short_name + self.framework.minor if self.framework else "")


def this_platform() -> str:
    machine = os.uname().machine
    return PLATFORM_ALIASES.get(machine, machine)


def docker_platform(platform: str) -> str:
    """Return Docker's name for a platform, such as `linux/amd64` for `x86_64`."""
    names = {ours: theirs for theirs, ours in PLATFORM_ALIASES.items()}
    return f"linux/{names.get(platform, platform)}"
