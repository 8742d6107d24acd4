"""How long each file of each wheel took to compile, so that shards can be balanced."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from wheelkiln.errors import ConfigError
from wheelkiln.launcher.api import Lock

from .files import FOLDER, write_json

SCHEMA = 1
SHARED_FILE = "wheelkiln-times.json"
RECORDED_FILE = f"{FOLDER}/times.json"

Times = dict[str, dict[str, float]]


def read_times(path: Path) -> Times:
    """A damaged file is an error: shards that read it differently would overlap."""
    try:
        document = json.loads(path.read_text(encoding="utf-8-sig"))
        if document["schema"] > SCHEMA:
            raise ConfigError(f"{path} is from a newer wheelkiln. Upgrade.")
        wheels = document["wheels"].items()
        return {name: {f: float(s) for f, s in files.items()} for name, files in wheels}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ConfigError(
            f"{path} is damaged. Copy {RECORDED_FILE} over it, or delete it."
        ) from None


def recorded_times(root: Path) -> Times:
    with suppress(ConfigError):
        return read_times(root / RECORDED_FILE)
    return {}


def record_times(root: Path, new: Times) -> None:
    path = root / RECORDED_FILE
    with Lock(f"{path}.lock"):
        times = recorded_times(root)
        for name, files in new.items():
            times[name] = dict(sorted((times.get(name, {}) | files).items()))
        write_json(path, {"schema": SCHEMA, "wheels": times})


def seconds_by_file(spans: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """A CUDA file counts only if its device code was compiled, and not taken from the cache."""
    seconds: Counter[str] = Counter()
    whole = set()
    for span in spans:
        seconds[span["file"]] += span["seconds"]
        if span["step"] == "ptxas" or (span["step"] == "c++" and not span["file"].endswith(".cu")):
            whole.add(span["file"])
    return {file: round(seconds[file], 1) for file in whole}
