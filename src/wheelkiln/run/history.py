"""Remembers how long each of a project's scripts took last time."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from wheelkiln.system.files import write_json


class History:
    """The file of scripts' times. They are only a hint, so a damaged file counts as empty."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> dict[str, float]:
        """Return the seconds by job id."""
        with suppress(OSError, ValueError, TypeError, AttributeError):
            return {id: float(time) for id, time in json.loads(self._path.read_bytes()).items()}
        return {}

    def add(self, seconds: Mapping[str, float]) -> None:
        """Record these jobs' seconds, and keep those of the others."""
        if seconds:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                write_json(self._path, self.read() | dict(seconds))
