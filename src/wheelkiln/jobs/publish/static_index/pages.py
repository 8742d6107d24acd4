"""Writes the pages of a static index: a simple index for each variant, and a landing page."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import msgspec
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.matrix.cells import variant_axes
from wheelkiln.model.cell import PLATFORM_ALIASES
from wheelkiln.model.formats import Extensible
from wheelkiln.system.files import read_text, write_json, write_text
from wheelkiln.wheels.filenames import identify_own

ANY_VARIANT = "any"
"""The variant of a wheel that has no framework and no CUDA."""
MERGED_VARIANT = "merged"
"""The variant of a merged wheel. Beside the cells' own wheels, no installer would choose it."""

_API = {"api-version": "1.1"}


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
    runs_on: str = ""
    """The glibc, driver and GPUs that it needs, for people."""


def write_pages(output: Path, wheels: list[IndexedWheel]) -> None:
    """Write the HTML and JSON pages that list these wheels."""
    for variant in {wheel.variant for wheel in wheels}:
        projects: defaultdict[str, list[IndexedWheel]] = defaultdict(list)
        # A wheel with no framework and no CUDA is listed under every variant.
        for wheel in (w for w in wheels if w.variant in (variant, ANY_VARIANT)):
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
    variants = sorted({wheel.variant for wheel in wheels})
    links = (f'<li><a href="{variant}/">{variant}</a></li>' for variant in variants)
    menus = (
        f'<label>{framework.display_name} <select id="{name}"></select></label>'
        for name, framework in FRAMEWORKS.items()
    )
    rows = [row for wheel in wheels for row in _landing_rows(wheel)]
    data = json.dumps(rows).replace("<", "\\u003c")
    page = read_text(Path(__file__).with_name("landing.html"))
    page = page.replace("<!--indexes-->", "".join(links))
    page = page.replace("<!--frameworks-->", "\n    ".join(menus))
    return page.replace("[/*wheels*/]", data)


def _landing_rows(wheel: IndexedWheel) -> list[dict[str, object]]:
    """Return what the landing page's script needs to know about each cell that a wheel serves."""
    own = {axis: str(version) for axis in variant_axes() if (version := wheel.extra.get(axis))}
    return [_landing_row(wheel, versions) for versions in wheel.holds or [own]]


def _landing_row(wheel: IndexedWheel, versions: Mapping[str, str]) -> dict[str, object]:
    identity, cuda = identify_own(wheel.file), versions.get("cuda")
    used = [name for name in FRAMEWORKS if name in versions]
    indexes = [FRAMEWORKS[name].package_index(cuda) for name in used if cuda]
    # A cell's own wheel requires its framework's version. A wheel for several needs to be told.
    label = identity.version.local or ""
    pins = [f"{n}=={versions[n]}.*" for n in used if FRAMEWORKS[n].short_name not in label]
    # Of `py2.py3`, or of a manylinux level's two names, the newer one sorts last.
    tag = max(parse_wheel_filename(wheel.file)[3], key=str)
    return {
        "name": identity.project,
        "version": identity.version.public,
        "pins": [f"{identity.project}=={identity.version}", *pins],
        "variant": wheel.variant,
        **{axis: versions.get(axis) for axis in variant_axes()},
        "indexes": [index for index in indexes if index],
        "tags": str(tag),
        "python": _pythons(tag),
        "platform": next((p for p in PLATFORM_ALIASES.values() if p in tag.platform), "any"),
        "runsOn": wheel.runs_on,
        "dev": identity.version.is_prerelease,
    }


def _pythons(tag: Tag) -> str:
    """Return the Pythons that a wheel's tags allow, as in `3.12`, `3.13t` or `3.10+`."""
    minor = tag.interpreter[3:]
    if not minor:
        return "3"
    if tag.abi == "abi3" or tag.interpreter.startswith("py"):
        return f"3.{minor}+"
    return f"3.{minor}t" if tag.abi.endswith("t") else f"3.{minor}"
