"""A release bundle: the exact files of a release, and a manifest of where each goes."""

import json
from pathlib import Path
from typing import Any

import msgspec

from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.report.files import write_json
from wheelkiln.system.hashing import file_digest

from .filenames import FileIdentity, identify_own

SCHEMA = 1
_MANIFEST = "manifest.json"


class BundleFile(msgspec.Struct, omit_defaults=True):
    file: str
    sha256: str
    size: int
    optional: bool = False
    """If a target holds another build of this cell, that one stands."""
    built: dict[str, Any] | None = None
    """A wheel's entry in the wheelhouse's manifest."""

    @property
    def identity(self) -> FileIdentity:
        return identify_own(self.file)


class BundleTarget(msgspec.Struct):
    url: str
    files: list[str]


class Bundle(msgspec.Struct):
    schema: int
    version: str | None
    commit: str
    tag: str
    files: list[BundleFile]
    targets: dict[str, BundleTarget]

    def files_for(self, target: str) -> list[BundleFile]:
        """Wheels first: with only the sdist there, users would start to compile."""
        files = [file for file in self.files if file.file in self.targets[target].files]
        return sorted(files, key=lambda file: (not file.identity.tags, file.file))

    def save(self, folder: Path) -> None:
        write_json(folder / _MANIFEST, msgspec.to_builtins(self))


def open_bundle(folder: Path) -> Bundle:
    """With every file's hash checked."""
    path = folder / _MANIFEST
    if not path.is_file():
        raise ConfigError(f"{folder} is no release bundle. Name a folder in .wheelkiln/releases/.")
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["schema"] > SCHEMA:
            raise WheelkilnError(f"{folder} is from a newer wheelkiln. Upgrade.")
        bundle = msgspec.convert(document, Bundle)
        listed = {name for shipment in bundle.targets.values() for name in shipment.files}
        if listed != {file.file for file in bundle.files if file.identity}:
            raise ValueError("its files and its targets' files differ")
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise WheelkilnError(
            f"{path} is damaged, or is no bundle's ({error}). Restore it from CI's copy."
        ) from None
    for file in bundle.files:
        copy = folder / file.file
        if not copy.is_file() or file_digest(copy) != file.sha256:
            raise WheelkilnError(
                f"{copy} is gone, or its sha256 is not the bundle's. Restore it from CI's copy."
            )
    return bundle
