"""Reads a project's page of a simple index, and tells it from a sign-in or proxy page."""

import re
from html.parser import HTMLParser

import pypi_simple
import requests
from packaging.utils import canonicalize_name

from wheelkiln.errors import TransientError, WheelkilnError

PAGE_HEADERS = {"Accept": pypi_simple.ACCEPT_JSON_PREFERRED, "Cache-Control": "max-age=0"}

_VERSION_TAGS = ("pypi:repository-version", "api-version")
_LISTING_TITLE = re.compile(r"links for|simple index|index of /|directory listing", re.I)


def read_project_page(
    response: requests.Response, project: str, fix: str
) -> list[pypi_simple.DistributionPackage]:
    """Return the files that a page lists. If it is some other page, raise with `fix`."""
    # A sign-in page's query may hold a session's secret.
    url = response.url.partition("?")[0]
    try:
        page = pypi_simple.ProjectPage.from_response(response, project)
    except (ValueError, pypi_simple.UnsupportedRepoVersionError):
        raise TransientError(f"{url} is no page of a simple index. {fix}") from None
    name = canonicalize_name(project)
    lists_files = any(canonicalize_name(file.project or "") == name for file in page.packages)
    if not (lists_files or page.repository_version or _is_empty_listing(response.text, name)):
        raise WheelkilnError(
            f"{url} is no page of a simple index: it may be a sign-in page, or a proxy's. {fix}"
        )
    return page.packages


def asks_for_password(html: str) -> bool:
    """Return whether a page has a password field."""
    return _PageOutline(html).has_password_field


def _is_empty_listing(html: str, project: str) -> bool:
    """Return whether a page with none of the project's files is an index's page all the same.

    Any HTML parses as a simple page, so it must say what it is, or say nothing at all.
    """
    page = _PageOutline(html)
    if page.has_password_field:
        return False
    if page.has_version_tag or any(map(_LISTING_TITLE.search, page.texts)):
        return True
    return not page.leads_elsewhere and all(canonicalize_name(t) == project for t in page.texts)


class _PageOutline(HTMLParser):
    """The parts of an HTML page that show what kind of page it is."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.texts: list[str] = []
        self.has_password_field = self.has_version_tag = self.leads_elsewhere = False
        self.feed(html)
        self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: (value or "").lower() for name, value in attrs}
        if tag == "input" and values.get("type") == "password":
            self.has_password_field = True
        if tag == "meta" and values.get("name") in _VERSION_TAGS:
            self.has_version_tag = True
        if tag in ("a", "form", "iframe", "script") or values.get("http-equiv") == "refresh":
            self.leads_elsewhere = True

    def handle_data(self, data: str) -> None:
        if text := data.strip():
            self.texts.append(text)
