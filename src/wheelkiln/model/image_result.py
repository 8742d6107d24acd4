"""An image of this run, as the jobs that need it see it."""

from collections.abc import Mapping
from typing import NamedTuple


class ImageResult(NamedTuple):
    repository: str
    identity: str
    """What enters the inputs of an image that is built on it."""
    digest: str = ""
    """Empty if it is in no registry."""
    local: Mapping[str, str] = {}
    """Its names in the engine, by platform. One under "" serves any."""

    def reference(self, platform: str) -> str:
        if self.digest:
            return f"{self.repository}@{self.digest}"
        return self.local.get(platform) or self.local[""]
