"""Tells the runners that GitHub gives to everyone from those of a project."""

import re

import msgspec

from wheelkiln.config.schema import Runners

_HOSTED = re.compile(r"(?:ubuntu|macos|windows)-(?:latest|slim|[\d.]+)(?:-arm)?")


def hosted_runners(runners: Runners) -> Runners:
    """Return the labels, with the default in place of each that names a runner of the project."""
    labels = msgspec.structs.asdict(runners).items()
    return Runners(**{k: v for k, v in labels if isinstance(v, str) and _HOSTED.fullmatch(v)})


def has_own_runners(runners: Runners) -> bool:
    """Return whether any label names a runner of the project."""
    return runners != hosted_runners(runners)
