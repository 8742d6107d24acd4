"""Maintains a package index of plain files, with a simple index for each variant."""

import hashlib
from pathlib import Path
from urllib.parse import quote

import msgspec
from packaging.metadata import parse_email

from wheelkiln.config.project import Project, check_url
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.jobs.publish.bundle import Bundle, open_bundle
from wheelkiln.launcher.api import Lock
from wheelkiln.matrix.cells import make_cell
from wheelkiln.model.cell import Cell
from wheelkiln.model.formats import Document
from wheelkiln.system.files import copy_file, write_bytes
from wheelkiln.system.formats import load_document, save_document
from wheelkiln.system.hashing import file_digest
from wheelkiln.wheels.filenames import identify_own, read_metadata
from wheelkiln.wheels.gate import require_shippable
from wheelkiln.wheels.manifest import ManifestEntry
from wheelkiln.wheels.runs_on import describe
from wheelkiln.wheels.wheelhouse import Wheelhouse

from .pages import ANY_VARIANT, MERGED_VARIANT, IndexedWheel, write_pages

_STATE = "wheels.json"


class _IndexState(Document):
    """The content of `wheels.json`."""

    wheels: list[IndexedWheel]


def update_index(project: Project, output: Path, base_url: str | None, bundle: Path | None) -> str:
    """Add the wheels of the wheelhouse, or of a bundle, to the index. Return a summary."""
    if base_url and not base_url.startswith("file://"):
        check_url(base_url, "--base-url", "pip's own settings")
    opened = open_bundle(bundle) if bundle else None
    if bundle and opened:
        wheels = _in_bundle(opened, bundle)
    else:
        wheels = in_wheelhouse(Wheelhouse(project.root))
    if not wheels:
        raise WheelkilnError("there is no wheel to list. Run `nox -s wheels`.")
    return add_to_index(project, wheels, output, base_url, opened.commit if opened else None)


def add_to_index(
    project: Project,
    wheels: list[tuple[Path, ManifestEntry]],
    output: Path,
    base_url: str | None,
    commit: str | None,
) -> str:
    """Add wheels, each with its manifest entry, to the index. Return a summary.

    `commit` is that of the release which they belong to, if they do.
    """
    require_shippable(project, wheels, commit=commit)
    new = [(path, _describe(path, entry, base_url)) for path, entry in wheels]
    if (output / "index.html").exists() and not (output / _STATE).exists():
        raise ConfigError(f"{output} holds a page that is not ours. Give --output its own folder.")
    (output / "files").mkdir(parents=True, exist_ok=True)
    with Lock(str(output / ".lock")):
        state = _IndexState([])
        if (output / _STATE).exists():
            state = load_document(output / _STATE, _IndexState, "Restore it.")

        # A wheel on a framework's stable ABI is listed under several variants.
        listed = {(wheel.file, wheel.variant): wheel for wheel in state.wheels}
        before = {wheel.file: wheel.sha256 for wheel in state.wheels}
        for _, wheel in new:
            if before.get(wheel.file, wheel.sha256) != wheel.sha256:
                raise WheelkilnError(
                    f"the index lists {wheel.file} with other bytes, and lock files may hold that "
                    "hash. Build a new version."
                )

        for path, wheel in new:
            if not base_url:
                _store(path, output / "files", wheel.sha256)
            listed[wheel.file, wheel.variant] = wheel
        state.wheels = sorted(listed.values(), key=_sort_key)
        save_document(output / _STATE, state)
        write_pages(output, state.wheels)
    count = len({file for file, _ in listed})
    return f"{output} lists {count} wheels, {count - len(before)} of them new"


def in_wheelhouse(wheelhouse: Wheelhouse) -> list[tuple[Path, ManifestEntry]]:
    """Return each wheel's path and manifest entry."""
    entries = wheelhouse.entries()
    for entry in entries:
        if not wheelhouse.is_intact(entry):
            raise WheelkilnError(
                f"{entry.file} is gone, or its sha256 is not the manifest's. Run `nox -s wheels`."
            )
    return [(wheelhouse.folder / entry.file, entry) for entry in entries]


def _in_bundle(bundle: Bundle, folder: Path) -> list[tuple[Path, ManifestEntry]]:
    """Return each wheel's path and manifest entry, without the copies renamed for PyPI."""
    return [
        (folder / file.file, msgspec.structs.replace(file.built, cell=cell))
        for file in bundle.files
        if file.built and file.built.file == file.file
        for cell in (file.built.cell, *file.other_cells)
    ]


def _sort_key(wheel: IndexedWheel) -> tuple[object, ...]:
    return *identify_own(wheel.file)[:2], wheel.file, wheel.variant


def _describe(path: Path, entry: ManifestEntry, base_url: str | None) -> IndexedWheel:
    metadata, cell = read_metadata(path), make_cell(entry.cell)
    folder = base_url and base_url.replace("{version}", identify_own(path.name).version.public)
    held = [make_cell(wheel.cell) for wheel in entry.holds]
    return IndexedWheel(
        file=path.name,
        sha256=entry.sha256,
        size=path.stat().st_size,
        url=f"{folder.rstrip('/')}/{quote(path.name)}" if folder else None,
        metadata_sha256=hashlib.sha256(metadata).hexdigest(),
        requires_python=parse_email(metadata)[0].get("requires_python"),
        variant=MERGED_VARIANT if held else cell.local_version or ANY_VARIANT,
        runs_on=describe(entry.runs_on) if entry.runs_on else "",
        holds=[_versions(cell) for cell in held],
        extra=_versions(cell),
    )


def _versions(cell: Cell) -> dict[str, str]:
    """Return the minor versions of a cell's framework and CUDA, by axis."""
    versions = {cell.framework.name: cell.framework.minor} if cell.framework else {}
    return versions | {"cuda": cell.cuda} if cell.cuda else versions


def _store(wheel: Path, folder: Path, sha256: str) -> None:
    """Copy a wheel into the index, with its metadata beside it."""
    copy = folder / wheel.name
    if not (copy.is_file() and file_digest(copy) == sha256):
        copy_file(wheel, copy)
    write_bytes(folder / f"{wheel.name}.metadata", read_metadata(wheel))
