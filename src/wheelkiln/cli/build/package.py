"""Turns the SPEC of `wheelkiln build` into a wheel's table, and finds the framework it is for."""

import re
from pathlib import Path
from typing import Any

from wheelkiln.config.project import PACKAGE_NAME, corpus_table, normalise, recipes
from wheelkiln.config.sources import Release, guess_name, parse_source
from wheelkiln.frameworks import FRAMEWORKS
from wheelkiln.indexes.settings import Indexes
from wheelkiln.sources.resolve import Source
from wheelkiln.sources.sdist_download import newest_sdist

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "CMakeLists.txt", "meson.build")


def read_spec(spec: str, root: Path, indexes: Indexes) -> tuple[str, dict[str, Any]]:
    """Return the name of the wheel, and its table without a matrix.

    As under pip, a bare name is that of a package on the index, even if a folder has it too.
    """
    spec = spec.strip()
    if PACKAGE_NAME.fullmatch(spec) and not (root / spec).is_file():
        name = normalise(spec)
        known = recipes().get(name, {})
        spec = known.get("source") or f"{name}=={newest_sdist(name, indexes)}"
    else:
        name = guess_name(parse_source(spec, root, "SPEC"))
    is_release = isinstance(parse_source(spec, root, "SPEC"), Release)
    table = corpus_table(name) if is_release else {}
    return name, table | {"source": spec}


def named_frameworks(source: Source) -> list[str]:
    """Return the frameworks that a package's build files name, the most often named first."""
    folder = source.root / source.subdirectory
    files = filter(Path.is_file, (folder / name for name in _BUILD_FILES))
    text = b"\n".join(file.read_bytes() for file in files).lower()
    counts = {
        name: len(re.findall(rb"(?<![a-z])%b(?![a-z])" % name.encode(), text))
        for name in FRAMEWORKS
    }
    return sorted(filter(counts.__getitem__, counts), key=counts.__getitem__, reverse=True)


def imports_when_built(source: Source, framework: str) -> bool:
    """Return whether a package's `setup.py` imports a framework."""
    setup = source.root / source.subdirectory / "setup.py"
    statement = rb"(?m)^\s*(?:from|import(?: [\w. ]+,)*) +%b\b" % framework.encode()
    return setup.is_file() and re.search(statement, setup.read_bytes()) is not None
