"""What the command line adds to the configuration."""

import shlex
from collections.abc import Iterable
from typing import Literal

import msgspec

from wheelkiln.model.cell import Flag

from .ticket import Ticket

ReleasePart = Literal["whole", "prepare", "send"]


class RunOptions(msgspec.Struct, kw_only=True):
    """How the planned jobs are run."""

    require_gpus: bool | None = None
    fail_fast: bool = False
    retries: int | None = None
    deadline: float | None = None
    verify_cache: bool = False
    jobs: int | None = None
    """The most cores to compile on."""


class Distribution(msgspec.Struct, kw_only=True):
    """This process's part in a run that is spread over several machines."""

    executor: str = "local"
    job: list[str] = []
    shard: tuple[int, int] | None = None
    platform: str | None = None
    """In place of a shard: the one Docker platform that this runner builds images for."""
    gather: bool = False
    ticket: Ticket | None = None
    common_folder: str | None = None
    """Where results go, if the machines share a disk."""


class ReleaseOptions(msgspec.Struct, kw_only=True):
    """The options of `invoke publish`."""

    force: bool = False
    dry_run: bool = False
    resume: str | None = None
    part: ReleasePart = "whole"
    """On GitHub, one job builds the sdists, and another one sends the release."""


class ActiveEnvironment(msgspec.Struct, kw_only=True):
    """The user's own environment."""

    command: str
    """The command that builds for it, to show where a job says how to repeat it."""
    sites: list[str]
    """The folders to copy its framework from. Empty if the framework must be downloaded."""
    variables: dict[str, str]
    """The caller's variables that the build gets."""
    root: str
    """The folder that the wheel's `paths` start at."""


class Request(msgspec.Struct, kw_only=True):
    """What to plan. Each list that is not empty replaces the configured one."""

    names: list[str] = []
    axes: dict[str, list[str]] = {}
    archs: list[str] = []
    runtime: str | None = None
    image: str | None = None
    source: str | None = None
    base: str | None = None
    all: bool = False
    set: list[str] = []
    nightly: bool = False
    replay: str | None = None
    push: bool | None = None
    publish: bool = False
    active: ActiveEnvironment | None = None
    """Set by `wheelkiln build`, whose one cell is for the user's own environment."""
    run: RunOptions = msgspec.field(default_factory=RunOptions)
    distribution: Distribution = msgspec.field(default_factory=Distribution)
    release: ReleaseOptions = msgspec.field(default_factory=ReleaseOptions)

    @property
    def build_flags(self) -> list[Flag]:
        """The options that a command must repeat to build in the same way."""
        archs: list[Flag] = [("archs", arch) for arch in self.archs]
        return [*archs, ("runtime", self.runtime), ("image", self.image)]


def repeat_command(session: str, name: str | None, flags: Iterable[Flag]) -> str:
    """Return the command that runs one job alone. Flags with no value are left out."""
    words = [name] if name else []
    for flag, value in flags:
        if value:
            words += [f"--{flag}"] if value is True else [f"--{flag}", value]
    command = ["nox", "-s", session]
    return shlex.join([*command, "--", *words] if words else command)
