"""What a nightly build is called."""

from datetime import datetime
from typing import NamedTuple


class Nightly(NamedTuple):
    stamp: str
    """The commit's author date in UTC, as YYYYMMDDHHMMSS."""
    template: str = "{name}"

    @property
    def time(self) -> str:
        return datetime.strptime(self.stamp, "%Y%m%d%H%M%S").isoformat() + "Z"

    def name(self, own: str) -> str:
        return self.template.replace("{name}", own)

    def version(self, own: str) -> str:
        from packaging.version import Version

        return f"{Version(own).base_version}.dev{self.stamp}"
