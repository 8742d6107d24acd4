"""A hook for MkDocs: makes links to the repository's other files work in the site.

Each file that a page links to is copied into the site as text. A folder gets a list of its files.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_DOCS = Path(__file__).resolve().parents[1]
_LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add a copy of everything outside the docs that a page links to."""
    for page in list(files.documentation_pages()):
        for link in _LINK.findall(page.content_string):
            target = _outside_target(page, link)
            if target and _copy_name(target) not in files.src_uris:
                files.append(File.generated(config, _copy_name(target), content=_text(target)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Point those links at the copies. A link to a missing file stays, and fails the build."""

    def replace(link: re.Match[str]) -> str:
        target = _outside_target(page.file, link[0])
        folder = Path(page.file.src_uri).parent
        return os.path.relpath(_copy_name(target), folder) if target else link[0]

    return _LINK.sub(replace, markdown)


def _outside_target(page: File, link: str) -> Path | None:
    target = ((_DOCS / page.src_uri).parent / link).resolve()
    return target if target.exists() and not target.is_relative_to(_DOCS) else None


def _copy_name(target: Path) -> str:
    # Web servers often hide folders such as `.github`.
    parts = (part.lstrip(".") for part in target.relative_to(_DOCS.parent).parts)
    return f"repository/{'/'.join(parts)}.txt"


def _text(target: Path) -> str:
    if target.is_file():
        return target.read_text(encoding="utf-8")
    return "".join(f"{path.relative_to(_DOCS.parent)}\n" for path in sorted(target.iterdir()))
