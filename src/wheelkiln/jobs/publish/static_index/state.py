"""The format of `wheels.json`, from which a static index's pages are written."""

from typing import Annotated

import msgspec

from wheelkiln.model.formats import Document, Extensible

ANY_VARIANT = "any"
"""The variant of a wheel that has no framework and no CUDA."""
MERGED_VARIANT = "merged"
"""The variant of a merged wheel. Beside the cells' own wheels, no installer would choose it."""
ALWAYS_STORED = ("torch", "tensorflow")
"""Schema 1 has a field for these frameworks in every wheel, if only as null."""


class IndexedWheel(Extensible, kw_only=True):
    """A listed wheel. `extra` has a field for its framework and for CUDA."""

    file: str
    sha256: str
    size: int
    url: str | None
    """None if the wheel lies in `files/`, with its metadata beside it."""
    metadata_sha256: str
    requires_python: str | None
    variant: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.]*\Z")]
    """The cell's local version, which is also the name of its folder."""
    holds: list[dict[str, str]] = msgspec.field(default_factory=list)
    """For a merged wheel, the minor versions of each cell's framework and CUDA."""

    def version_of(self, axis: str) -> str | None:
        """Return the minor version of a framework or of CUDA, if the wheel's cell has that axis."""
        version = self.extra.get(axis)
        return str(version) if version else None


class IndexState(Document):
    """The content of `wheels.json`."""

    wheels: list[IndexedWheel]
