"""The publish table and its targets, as the rest of this package uses them."""

from typing import NamedTuple
from urllib.parse import urlsplit

from wheelkiln.config.decode import child
from wheelkiln.config.release import PUBLISH_TABLE
from wheelkiln.config.schema import Destination, Publish, Wheel

PYPI = "pypi"
_TITLES = {"upload.pypi.org": "PyPI", "test.pypi.org": "TestPyPI"}


class TargetSettings(NamedTuple):
    """One target's settings: those of PyPI or its replacement, or of a named target."""

    name: str
    table: Destination
    wheels: list[str]
    max_file_bytes: int | None

    @property
    def is_main(self) -> bool:
        """Whether this is the publish table's own target, which is held to PyPI's rules."""
        return self.name == PYPI

    @property
    def title(self) -> str:
        """What messages call it. The publish table's own target need not be PyPI."""
        if not self.is_main:
            return self.name
        url = self.table.repository_url
        return _TITLES.get(urlsplit(url).hostname or "", url)

    def takes_merged(self, wheel: Wheel) -> bool:
        """Return whether it gets a wheel's merged file in place of the cells' own.

        Installers choose among an index's files, and would prefer a cell's to the merged one.
        """
        return wheel.merge and not self.table.github_release

    @property
    def where(self) -> str:
        """The name of the target's table, for messages."""
        return PUBLISH_TABLE if self.is_main else child(f"{PUBLISH_TABLE}.targets", self.name)


class PublishSettings(NamedTuple):
    """The publish table, with its sizes, durations and targets parsed."""

    table: Publish
    released: list[str]
    """The project's own wheels that carry the version."""
    variant: dict[str, str]
    targets: list[TargetSettings]
    """In upload order. PyPI is last, since an upload to it can't be undone."""
    max_project_bytes: int
    timeout: float
    wait: float

    @property
    def wheels(self) -> list[str]:
        """The names of the wheels that any target gets."""
        return list(dict.fromkeys(name for target in self.targets for name in target.wheels))

    @property
    def named_targets(self) -> list[TargetSettings]:
        """Every target but the publish table's own."""
        return [target for target in self.targets if not target.is_main]
