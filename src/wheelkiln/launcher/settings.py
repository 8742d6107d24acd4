"""What the launcher is told about the build that it serves."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

REMOTE_TOKEN_VARIABLE = "WHEELKILN_REMOTE_TOKEN"


@dataclass
class Settings:
    store: str
    """The compile cache. It may be copied between machines."""
    machine: str
    """A local folder for leases and locks, shared by every run on this machine."""
    job: str = ""
    """This job's own folder: events, scratch space and copies of what was linked."""
    compilers: dict[str, str] = field(default_factory=dict)
    """The real program behind `cc`, `c++` and `nvcc`."""
    roots: dict[str, str] = field(default_factory=dict)
    """Real folders, and the fixed name that each has in keys and in binaries."""
    scope: str = ""
    """Tells apart file systems that reuse paths and inode numbers, as images do."""
    project: str = ""
    shims: str = ""
    archs: list[str] = field(default_factory=list)
    extra_flags: dict[str, list[str]] = field(default_factory=dict)
    replaced_flags: dict[str, str] = field(default_factory=dict)
    cores: int = 0
    """An upper limit; 0 leaves it to the machine."""
    fingerprints: bool = True
    varying_roots: list[str] = field(default_factory=list)
    """Fixed names whose headers differ between the cells of this matrix."""
    fingerprint_seconds: float = 1.0
    """The least optimiser time that makes a fingerprint worth taking."""
    verify: bool = False
    share: list[str] | None = None
    """In a shard, the files to compile. The project's other files become empty objects."""
    remote: str = ""
    remote_writable: bool = False
    remote_down_marker: str = ""

    @classmethod
    def load(cls, path: str) -> Settings:
        with open(path, encoding="utf-8") as file:
            return cls(**json.load(file))

    def save(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file, indent=1)
