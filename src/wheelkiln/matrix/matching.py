"""Matches the cells of an image with those of a wheel."""

from wheelkiln.model.cell import docker_platform
from wheelkiln.model.plan import Job


def image_matches_wheel(image: Job, wheel: Job) -> bool:
    """Return whether two jobs agree on the platform and on every axis that both have.

    Versions are compared by major and minor, and nested axes by their last part: an image's
    `image.cuda = 13.0.1` matches a wheel's `cuda = 13.0`.
    """
    platforms = image.placement.platforms
    if platforms and docker_platform(wheel.cell["platform"]) not in platforms:
        return False
    for key, value in image.cell.items():
        axis = key.rpartition(".")[2]
        theirs = wheel.cell.get(axis, value)
        if axis != "platform" and theirs.split(".")[:2] != value.split(".")[:2]:
            return False
    return True
