"""A simple index as plain files: one for each CUDA and torch pair, and a landing page."""

import hashlib
import json
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from pathlib import Path
from urllib.parse import quote

import msgspec
from packaging.metadata import parse_email

from wheelkiln.config.project import check_url
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.launcher.api import Lock
from wheelkiln.matrix.cells import make_cell
from wheelkiln.report.files import write_json, write_text
from wheelkiln.system.hashing import file_digest

from .bundle import open_bundle
from .filenames import identify_own, read_metadata
from .wheelhouse import ManifestEntry, Wheelhouse

SCHEMA = 1
_STATE = "wheels.json"
_NO_CELL = "any"
_API = {"api-version": "1.1"}


class IndexedWheel(msgspec.Struct):
    file: str
    sha256: str
    size: int
    url: str | None
    """None if it lies in `files/`, with its metadata beside it."""
    metadata_sha256: str
    requires_python: str | None
    variant: str
    torch: str | None
    cuda: str | None
    tensorflow: str | None = None


class IndexState(msgspec.Struct):
    schema: int
    wheels: list[IndexedWheel]


def update_index(root: Path, output: Path, base_url: str | None, bundle: Path | None) -> str:
    """Gives a line for the user."""
    if base_url and not base_url.startswith("file://"):
        check_url(base_url, "--base-url", "pip's own settings")
    wheels = _in_bundle(bundle) if bundle else _in_wheelhouse(Wheelhouse(root))
    if not wheels:
        raise WheelkilnError("there is no wheel to list. Run `nox -s wheels`.")
    new = {path: _describe(path, entry, base_url) for path, entry in wheels}
    if (output / "index.html").exists() and not (output / _STATE).exists():
        raise ConfigError(f"{output} holds a page that is not ours. Give --output its own folder.")
    (output / "files").mkdir(parents=True, exist_ok=True)
    with Lock(str(output / ".lock")):
        listed = _read_state(output)
        count = len(listed)
        for wheel in new.values():
            if listed.get(wheel.file, wheel).sha256 != wheel.sha256:
                raise WheelkilnError(
                    f"the index lists {wheel.file} with other bytes, and lock files may hold that "
                    "hash. Build a new version."
                )
        for path, wheel in new.items():
            if not base_url:
                _store(path, output / "files", wheel.sha256)
            listed[wheel.file] = wheel
        everything = sorted(listed.values(), key=_order)
        write_json(output / _STATE, msgspec.to_builtins(IndexState(SCHEMA, everything)))
        _write_pages(output, everything)
    return f"{output} lists {len(listed)} wheels, {len(listed) - count} of them new"


def _in_wheelhouse(wheelhouse: Wheelhouse) -> list[tuple[Path, ManifestEntry]]:
    entries = wheelhouse.read()["wheels"]
    for entry in entries:
        if not wheelhouse.is_intact(entry):
            raise WheelkilnError(
                f"{entry['file']} is gone, or its sha256 is not the manifest's. "
                "Run `nox -s wheels`."
            )
    return [(wheelhouse.folder / entry["file"], entry) for entry in entries]


def _in_bundle(folder: Path) -> list[tuple[Path, ManifestEntry]]:
    """Less the copies that were renamed for PyPI."""
    files = open_bundle(folder).files
    return [(folder / f.file, f.built) for f in files if f.built and f.built["file"] == f.file]


def _describe(path: Path, entry: ManifestEntry, base_url: str | None) -> IndexedWheel:
    metadata, cell = read_metadata(path), make_cell(entry["cell"])
    folder = base_url and base_url.replace("{version}", identify_own(path.name).version.public)
    return IndexedWheel(
        path.name,
        entry["sha256"],
        path.stat().st_size,
        f"{folder.rstrip('/')}/{quote(path.name)}" if folder else None,
        hashlib.sha256(metadata).hexdigest(),
        parse_email(metadata)[0].get("requires_python"),
        cell.local_version or _NO_CELL,
        cell.torch_minor,
        cell.cuda,
        cell.tensorflow and cell.framework_minor,
    )


def _read_state(output: Path) -> dict[str, IndexedWheel]:
    path = output / _STATE
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["schema"] > SCHEMA:
            raise WheelkilnError(f"{path} is from a newer wheelkiln. Upgrade.")
        wheels = msgspec.convert(document, IndexState).wheels
        if not all(re.fullmatch(r"\w[\w.]*", wheel.variant) for wheel in wheels):
            raise ValueError("a variant is no folder's name")
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
        raise WheelkilnError(f"{path} is damaged ({error}). Restore it.") from None
    return {wheel.file: wheel for wheel in wheels}


def _store(wheel: Path, folder: Path, sha256: str) -> None:
    copy, partial = folder / wheel.name, folder / ".incoming"
    if not (copy.is_file() and file_digest(copy) == sha256):
        shutil.copyfile(wheel, partial)
        partial.replace(copy)
    partial.write_bytes(read_metadata(wheel))
    partial.replace(folder / f"{wheel.name}.metadata")


def _order(wheel: IndexedWheel) -> tuple[object, ...]:
    return *identify_own(wheel.file)[:2], wheel.file


def _write_pages(output: Path, wheels: list[IndexedWheel]) -> None:
    for variant in {wheel.variant for wheel in wheels}:
        projects: defaultdict[str, list[IndexedWheel]] = defaultdict(list)
        # A pure wheel serves every pair.
        for wheel in (w for w in wheels if w.variant in (variant, _NO_CELL)):
            projects[identify_own(wheel.file).project].append(wheel)
        for project, files in projects.items():
            _write_project(output / variant / project, files)
        links = (f'<a href="{name}/">{name}</a>' for name in projects)
        write_text(output / variant / "index.html", _page(variant, links))
        names = [{"name": name} for name in projects]
        write_json(output / variant / "index.json", {"meta": _API, "projects": names})
    write_text(output / "index.html", _landing_page(wheels))


def _write_project(folder: Path, wheels: list[IndexedWheel]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    links, files = [], []
    for wheel in wheels:
        url = wheel.url or f"../../files/{quote(wheel.file)}"
        attributes = {"href": f"{url}#sha256={wheel.sha256}"}
        file = {"filename": wheel.file, "url": url, "size": wheel.size}
        file["hashes"] = {"sha256": wheel.sha256}
        if wheel.requires_python:
            file["requires-python"] = attributes["data-requires-python"] = wheel.requires_python
        # An installer fails if metadata is promised beside a file, and is not there.
        if not wheel.url:
            file["core-metadata"] = {"sha256": wheel.metadata_sha256}
            attributes["data-core-metadata"] = f"sha256={wheel.metadata_sha256}"
        written = " ".join(f'{name}="{escape(value)}"' for name, value in attributes.items())
        links.append(f"<a {written}>{escape(wheel.file)}</a>")
        files.append(file)
    versions = list(dict.fromkeys(str(identify_own(wheel.file).version) for wheel in wheels))
    write_text(folder / "index.html", _page(folder.name, links))
    page = {"meta": _API, "name": folder.name, "versions": versions, "files": files}
    write_json(folder / "index.json", page)


def _page(title: str, links: Iterable[str]) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="1.0">\n<title>{title}</title>\n'
        "</head>\n<body>\n" + "".join(f"{link}<br>\n" for link in links) + "</body>\n</html>\n"
    )


def _landing_page(wheels: list[IndexedWheel]) -> str:
    rows = []
    for wheel in wheels:
        identity = identify_own(wheel.file)
        names = {
            "name": identity.project,
            "version": identity.version.public,
            "pin": str(identity.version),
        }
        tags = "-".join(wheel.file.removesuffix(".whl").split("-")[-3:])
        cell = {"variant": wheel.variant, "torch": wheel.torch, "cuda": wheel.cuda}
        rows.append(
            names
            | cell
            | {"tensorflow": wheel.tensorflow}
            | {"tags": tags, "dev": identity.version.is_prerelease}
        )
    variants = sorted({wheel.variant for wheel in wheels})
    links = "".join(f'<li><a href="{variant}/">{variant}</a></li>' for variant in variants)
    template = Path(__file__).with_name("landing.html").read_text(encoding="utf-8")
    data = json.dumps(rows).replace("<", "\\u003c")
    return template.replace("<!--indexes-->", links).replace("[/*wheels*/]", data)
