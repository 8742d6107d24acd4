"""An image of this run, as the jobs that need it see it."""

import msgspec


class ImageResult(msgspec.Struct, frozen=True):
    repository: str
    identity: str
    """What stands for this image in the inputs of an image that is built on it."""
    digest: str = ""
    """Empty if the image is in no registry."""
    local: dict[str, str] = {}
    """Its names in the engine, by platform. A name under "" serves every platform."""

    def reference(self, platform: str) -> str:
        """Return the name to pull, run or build on."""
        if self.digest:
            return f"{self.repository}@{self.digest}"
        return self.local.get(platform) or self.local[""]


def part_id(job_id: str, platform: str) -> str:
    """Return the key of one platform of a job's image, which another runner has built."""
    return f"{job_id} {platform}"
