"""`wheelhouse/manifest.json`: every wheel that passed its checks, and where it came from."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wheelkiln.errors import WheelkilnError
from wheelkiln.report.files import write_json
from wheelkiln.report.text import title
from wheelkiln.runtime.engines import ContainerImage
from wheelkiln.system.hashing import file_digest

SCHEMA = 1

ManifestEntry = dict[str, Any]


def runtime_fields(image: ContainerImage | None) -> ManifestEntry:
    """Where a wheel was built, or tested."""
    return {
        "runtime": "container" if image else "host",
        "image": image and {"name": image.name, "id": image.id},
    }


class Wheelhouse:
    def __init__(self, root: Path) -> None:
        self.folder = root / "wheelhouse"
        self._manifest = self.folder / "manifest.json"
        self._from_this_run: list[ManifestEntry] = []

    def read(self) -> dict[str, Any]:
        """Fields that this version doesn't know are kept as they are."""
        try:
            manifest = json.loads(self._manifest.read_text(encoding="utf-8-sig"))
            if manifest["schema"] > SCHEMA:
                raise WheelkilnError(f"{self._manifest} is from a newer wheelkiln. Upgrade.")
            if not all(isinstance(e["file"], str) and e["sha256"] for e in manifest["wheels"]):
                raise ValueError("an entry has no file or hash")
        except FileNotFoundError:
            return {"schema": SCHEMA, "wheels": []}
        except (ValueError, KeyError, TypeError) as error:
            raise WheelkilnError(
                f"{self._manifest} is damaged ({error}). Restore it, or delete it to rebuild."
            ) from None
        return dict(manifest)

    def reuse(self, inputs: str, origin: dict[str, object]) -> ManifestEntry | None:
        """The intact wheel that these very inputs gave. It now stands for the current commit."""
        found = next((e for e in self.read()["wheels"] if e.get("inputs") == inputs), None)
        if found is None or not self.is_intact(found):
            return None
        current = {**found, "source": {**found["source"], **origin}}
        with self._editing() as entries:
            if found not in entries:
                return None
            entries[entries.index(found)] = current
            self._from_this_run.append(current)
        return current

    def add(self, wheel: Path, details: ManifestEntry) -> ManifestEntry:
        entry = {"file": wheel.name, "sha256": file_digest(wheel), **details}
        with self._editing() as entries:
            for other in self._from_this_run:
                if other["file"] == entry["file"] and other["sha256"] != entry["sha256"]:
                    raise WheelkilnError(
                        f"{title(other)} also gave {wheel.name}, with other bytes. "
                        "If this wheel serves every Python, build it for one only."
                    )
            partial = self.folder / ".incoming"
            try:
                shutil.copyfile(wheel, partial)
                partial.replace(self.folder / wheel.name)
            finally:
                partial.unlink(missing_ok=True)
            entries[:] = [other for other in entries if not _is_superseded(other, entry)]
            entries.append(entry)
            self._from_this_run.append(entry)
        return entry

    def add_test(self, wheel: ManifestEntry, where: ManifestEntry, result: ManifestEntry) -> None:
        """It replaces an earlier result from the same kind of place, for these very bytes."""
        with self._editing() as entries:
            for index, entry in enumerate(entries):
                if all(entry.get(key) == wheel[key] for key in ("name", "cell", "sha256")):
                    others = [t for t in entry.get("tested", []) if t | where != t]
                    entries[index] = {**entry, "tested": [*others, where | result]}

    def reconcile(self) -> list[str]:
        """Drop entries whose file is gone or altered. Gives the wheels that have no entry."""
        if not self.folder.is_dir():
            return []
        with self._editing() as entries:
            entries[:] = [e for e in entries if e in self._from_this_run or self.is_intact(e)]
            listed = {entry["file"] for entry in entries}
            return sorted(
                path.name for path in self.folder.glob("*.whl") if path.name not in listed
            )

    def is_intact(self, entry: ManifestEntry) -> bool:
        path = self.folder / entry["file"]
        return path.is_file() and file_digest(path) == str(entry["sha256"])

    @contextmanager
    def _editing(self) -> Iterator[list[ManifestEntry]]:
        self.folder.mkdir(exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            manifest = self.read()
            entries = list(manifest["wheels"])
            yield entries
            entries.sort(key=lambda entry: (entry["file"], str(entry.get("cell"))))
            if entries != manifest["wheels"]:
                write_json(self._manifest, {**manifest, "wheels": entries})
        finally:
            os.close(descriptor)


def _is_superseded(old: ManifestEntry, new: ManifestEntry) -> bool:
    """Cells may share one file, as a pure wheel's do, so long as its bytes are the same."""
    same_job = (old.get("name"), old.get("cell")) == (new["name"], new["cell"])
    return bool(old["file"] == new["file"] and (same_job or old["sha256"] != new["sha256"]))
