"""How long each file of each wheel took to compile, so that shards can be balanced."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelkiln.errors import ConfigError
from wheelkiln.launcher.api import Lock
from wheelkiln.model.formats import Document
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.formats import load_document, save_document

SHARED_FILE = "wheelkiln-times.json"
RECORDED_FILE = f"{OUTPUT_FOLDER}/times.json"

Times = dict[str, dict[str, float]]


class TimesFile(Document):
    """The format of `times.json`."""

    wheels: Times
    """Seconds by wheel and by source file."""


def read_times(path: Path) -> Times:
    """Read a times file, which may be absent.

    A damaged file is an error, since shards that read it differently would overlap.
    """
    fix = f"Copy {RECORDED_FILE} over it, or delete it."
    try:
        return load_document(path, TimesFile, fix, ConfigError).wheels
    except FileNotFoundError:
        return {}


def recorded_times(root: Path) -> Times:
    """Return the times that runs in this checkout recorded. A damaged file counts as empty."""
    with suppress(ConfigError):
        return read_times(root / RECORDED_FILE)
    return {}


def record_times(root: Path, new: Times) -> None:
    """Merge new times into the checkout's record."""
    path = root / RECORDED_FILE
    with Lock(f"{path}.lock"):
        times = recorded_times(root)
        for name, files in new.items():
            times[name] = dict(sorted((times.get(name, {}) | files).items()))
        save_document(path, TimesFile(times))


def seconds_by_file(spans: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Return how long each source file took to compile, from the launcher's steps.

    A CUDA file counts only if its device code was compiled, and not taken from the cache.
    """
    seconds: Counter[str] = Counter()
    compiled = set()
    for span in spans:
        seconds[span["file"]] += span["seconds"]
        if span["step"] == "ptxas" or (span["step"] == "c++" and not span["file"].endswith(".cu")):
            compiled.add(span["file"])
    return {file: round(seconds[file], 1) for file in compiled}
