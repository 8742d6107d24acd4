"""Tells from a wheel's requirements which CUDA it is built for."""

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement

_RUNTIME_PACKAGE = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(?:-cu\d+)?")


def required_cuda(requirements: list[str], platform: str) -> str | None:
    """Return the version of CUDA's runtime that they pin on a Linux platform, if they pin one."""
    machine = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": platform}
    for text in requirements:
        with suppress(InvalidRequirement):
            requirement = Requirement(text)
            applies = not requirement.marker or requirement.marker.evaluate(machine)
            pinned = re.search(r"[=~>]=(\d+\.\d+)", str(requirement.specifier))
            if applies and pinned and _RUNTIME_PACKAGE.fullmatch(requirement.name):
                return pinned[1]
    return None
