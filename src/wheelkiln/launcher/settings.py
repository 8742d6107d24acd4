"""The settings that a job passes to the launcher, in a JSON file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field

# The launcher sets this for its steps, so that a compiler that they start runs directly.
NESTED_VARIABLE = "WHEELKILN_IN_LAUNCHER"


@dataclass
class Settings:
    """Everything that the launcher needs to know about the build that runs it."""

    store: str
    """The compile cache's folder. It may be copied between machines."""
    machine: str
    """A local folder for leases and locks, shared by every run on this machine."""
    job: str = ""
    """This job's own folder, for events, scratch space and copies of linked binaries."""
    compilers: dict[str, str] = field(default_factory=dict)
    """The path of the real compiler for each of `cc`, `c++` and `nvcc`."""
    roots: dict[str, str] = field(default_factory=dict)
    """Maps each real folder to its fixed name in keys and binaries (see `paths.py`)."""
    verbatim: bool = False
    """Whether the commands are a user's own: real paths stay, and only compiles are handled."""
    libraries: list[str] = field(default_factory=list)
    """With `verbatim`, the folders of installed headers. Any other file is the project's."""
    scope: str = ""
    """Distinguishes file systems that reuse paths and inode numbers, as container images do."""
    project: str = ""
    """Identifies the project in its memory records."""
    shims: str = ""
    """The folder of scripts, named like the compilers, that start the launcher."""
    archs: list[str] = field(default_factory=list)
    """The GPU architectures to compile for, in place of those that the build names."""
    extra_flags: dict[str, list[str]] = field(default_factory=dict)
    """Flags to append to every compile, for each of `cc`, `c++` and `nvcc`."""
    replaced_flags: dict[str, str] = field(default_factory=dict)
    """Maps a word of the command line to the words that replace it, in shell syntax."""
    python_flags: list[str] = field(default_factory=list)
    """The flags that Python gives to every extension. Those for debugging are dropped."""
    light_headers: bool = False
    """Whether to leave out the parts of torch's umbrella headers that a file doesn't use."""
    header_audits: str = ""
    """A folder of audits of torch's headers, in place of those that come with the launcher."""
    compress_device_code: bool = False
    """Whether to compress device code for size, unless a command chooses its own mode."""
    cores: int = 0
    """The most steps of this run at once; 0 means one for each of the machine's cores."""
    run: str = ""
    """Tells this run's leases from those of other runs."""
    for_other_machines: bool = False
    """Whether the binaries will be shipped, so that they must not be tied to this CPU."""
    accepts_native_cpu: bool = False
    """Whether binaries for other machines may be tied to this CPU all the same."""
    fingerprints: bool = True
    """Whether device code with an equal fingerprint may be reused."""
    varying_roots: list[str] = field(default_factory=list)
    """The fixed names of the folders whose headers differ between the cells of this matrix."""
    fingerprint_seconds: float = 1.0
    """A file is fingerprinted only if cicc's optimiser takes at least this long on it."""
    verify: bool = False
    """Whether to compile again after a cache hit, and fail if the objects differ."""
    share: list[str] | None = None
    """In a shard, the files to compile. The project's other files become empty objects."""
    remote_requests: str = ""
    """The folder in which to ask for the remote cache's entries; empty if there is none."""

    @classmethod
    def load(cls, path: str) -> Settings:
        """Read settings from a file that `save` wrote."""
        with open(path, encoding="utf-8") as file:
            return cls(**json.load(file))

    def save(self, path: str) -> None:
        """Write the settings to `path` as JSON."""
        with open(path, "w", encoding="utf-8") as file:
            json.dump(asdict(self), file, indent=1)
