"""Finds what a project's own CI files do already."""

import re
from pathlib import Path

_PATTERNS = (".github/workflows/*.y*ml", ".github/actions/**/action.y*ml", ".gitlab-ci.yml")
_UPLOAD = re.compile(
    r"pypi-publish|\b(?:twine|maturin) +upload\b|\b(?:uv|poetry|flit|hatch|pdm|maturin) +publish\b"
)


def workflows_that_upload(root: Path) -> list[str]:
    """Return the CI files that upload a package to an index."""
    return [name for name, text in _texts(root).items() if _UPLOAD.search(text)]


def cibuildwheel_variables(root: Path) -> dict[str, list[str]]:
    """Return the names of cibuildwheel's variables, by the CI file that sets them."""
    found = {name: re.findall(r"\bCIBW_\w+", text) for name, text in _texts(root).items()}
    return {name: sorted(set(variables)) for name, variables in found.items() if variables}


def _texts(root: Path) -> dict[str, str]:
    """Return the text of each CI file that is not wheelkiln's, without its comments."""
    texts = {}
    for path in sorted(path for pattern in _PATTERNS for path in root.glob(pattern)):
        name = str(path.relative_to(root))
        if path.is_file() and "/wheelkiln" not in name:
            texts[name] = re.sub(r"(?m)(?:^|\s)#.*", "", path.read_text("utf-8-sig", "replace"))
    return texts
