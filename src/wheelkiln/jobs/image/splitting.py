"""Says which images can have each platform built on a runner of its own."""

from collections.abc import Collection

from wheelkiln.model.plan import SPLIT_PLATFORMS

from .graph import ImageSpec


def splittable(specs: Collection[ImageSpec]) -> set[str]:
    """Return the ids of the images that are for both platforms, and can be built apart.

    Runners for one platform start first, before any wheel exists, and keep what they don't push. So
    images that build on each other are split together or not at all.
    """
    arm = SPLIT_PLATFORMS[1]
    for_arm = [spec for spec in specs if arm in spec.platforms and not spec.given]
    kept_whole = {
        _family(spec)
        for spec in for_arm
        if spec.table.wheel or set(spec.platforms) != set(SPLIT_PLATFORMS)
    }
    return {spec.id for spec in for_arm if _family(spec) not in kept_whole}


def _family(spec: ImageSpec) -> str:
    """Return the id of the first image of the project's own in a chain of bases."""
    while spec.base and not spec.base.given:
        spec = spec.base
    return spec.id
