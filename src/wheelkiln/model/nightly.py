"""The name and version of a nightly wheel."""

from datetime import datetime
from typing import NamedTuple


class Nightly(NamedTuple):
    stamp: str
    """The commit's author date in UTC, as YYYYMMDDHHMMSS."""
    template: str = "{name}"

    @property
    def time(self) -> str:
        """The stamp in ISO 8601."""
        return datetime.strptime(self.stamp, "%Y%m%d%H%M%S").isoformat() + "Z"

    def name(self, own: str) -> str:
        """Return the nightly's package name, given the package's usual name."""
        return self.template.replace("{name}", own)

    def version(self, own: str) -> str:
        """Return the nightly's version: the package's base version, with the stamp as `.dev`."""
        from packaging.version import Version

        return f"{Version(own).base_version}.dev{self.stamp}"
