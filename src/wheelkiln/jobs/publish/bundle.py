"""A release bundle: the exact files of a release, and a manifest of where each goes."""

from pathlib import Path

import msgspec

from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.model.formats import Document, Extensible
from wheelkiln.system.formats import load_document, save_document
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels.filenames import FileIdentity, identify_own
from wheelkiln.wheels.manifest import ManifestEntry

_MANIFEST = "manifest.json"


class BundleFile(Extensible):
    """A wheel or an sdist in a bundle."""

    file: str
    sha256: str
    size: int
    optional: bool = False
    """Whether the file is left out for a target that has another build of the same cell."""
    built: ManifestEntry | None = None
    """A wheel's entry in the wheelhouse's manifest."""
    other_cells: list[dict[str, str]] = msgspec.field(default_factory=list)
    """The cells that the wheel is released for, besides that of `built`."""

    @property
    def identity(self) -> FileIdentity:
        """The project, version and tags that the file's name states."""
        return identify_own(self.file)


class BundleTarget(Extensible):
    """A target's URL, and the names of the files that it gets."""

    url: str
    files: list[str]


class Bundle(Document):
    """The content of a bundle's `manifest.json`."""

    version: str | None
    commit: str
    tag: str
    files: list[BundleFile]
    targets: dict[str, BundleTarget]

    def files_for(self, target: str) -> list[BundleFile]:
        """Return a target's files in upload order.

        Wheels come first: while an index has only the sdist, installers compile it.
        """
        files = [file for file in self.files if file.file in self.targets[target].files]
        return sorted(files, key=lambda file: (not file.identity.tags, file.file))

    def save(self, folder: Path) -> None:
        """Write the bundle's manifest into its folder."""
        save_document(folder / _MANIFEST, self)


def open_bundle(folder: Path) -> Bundle:
    """Load a bundle, and check the hash of each of its files."""
    path, fix = folder / _MANIFEST, "Restore it from CI's copy."
    if not path.is_file():
        raise ConfigError(f"{folder} is no release bundle. Name a folder in .wheelkiln/releases/.")
    bundle = load_document(path, Bundle, fix)
    listed = {name for target in bundle.targets.values() for name in target.files}
    if listed != {file.file for file in bundle.files}:
        raise WheelkilnError(f"{path} is damaged (its files and its targets' files differ). {fix}")
    for file in bundle.files:
        identify_own(file.file)  # refuses a name that leads out of the folder
        copy = folder / file.file
        if not copy.is_file() or file_digest(copy) != file.sha256:
            raise WheelkilnError(f"{copy} is gone, or its sha256 is not the bundle's. {fix}")
    return bundle
