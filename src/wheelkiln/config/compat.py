"""Version data that a framework or an accelerator ships, with the project's overrides."""

from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from .decode import as_table, child, decode, parse_toml
from .project import TABLE
from .schema import Config, Table

T = TypeVar("T", bound=Table, covariant=True)


class CompatTable(Generic[T]):
    """What is known about each minor version of one axis."""

    def __init__(self, axis: str, entry_type: type[T], file: Path | None = None) -> None:
        self.axis = axis
        self.entry_type = entry_type
        self._file = file
        self._decoded: dict[str, T] = {}

    def get(self, config: Config, version: str) -> T | None:
        """Return a version's entry, or None if there is no data on that version."""
        overrides = config.compat.get(self.axis, {})
        if version in overrides:
            own = as_table(overrides[version], self._key(version))
            return self._decode(version, self._shipped.get(version, {}) | own)
        if version in self._shipped and version not in self._decoded:
            self._decoded[version] = self._decode(version, self._shipped[version])
        return self._decoded.get(version)

    def versions(self, config: Config) -> list[str]:
        return list(self._shipped | config.compat.get(self.axis, {}))

    def entries(self, config: Config) -> dict[str, T]:
        found = {version: self.get(config, version) for version in self.versions(config)}
        return {version: entry for version, entry in found.items() if entry is not None}

    @cached_property
    def _shipped(self) -> dict[str, Any]:
        return parse_toml(self._file.read_bytes(), self._file) if self._file else {}

    def _decode(self, version: str, entry: dict[str, Any]) -> T:
        return decode(entry, self.entry_type, self._key(version))

    def _key(self, version: str) -> str:
        return child(f"{TABLE}.compat.{self.axis}", version)
