"""What the command line adds to the configuration."""

import shlex
from collections.abc import Iterable

import msgspec

from .ticket import Ticket

Flag = tuple[str, str | bool | None]


class Request(msgspec.Struct, kw_only=True):
    """Each list that is not empty replaces the configured one."""

    names: list[str] = []
    python: list[str] = []
    torch: list[str] = []
    tensorflow: list[str] = []
    cuda: list[str] = []
    archs: list[str] = []
    runtime: str | None = None
    image: str | None = None
    source: str | None = None
    verify_cache: bool = False
    base: str | None = None
    all: bool = False
    job: list[str] = []
    require_gpus: bool | None = None
    fail_fast: bool = False
    retries: int | None = None
    nightly: bool = False
    set: list[str] = []
    push: bool | None = None
    publish: bool = False
    replay: str | None = None
    shard: tuple[int, int] | None = None
    deadline: float | None = None
    executor: str = "local"
    gather: bool = False
    ticket: Ticket | None = None
    common_folder: str | None = None
    """Where results go, if the machines of this run share a disk."""
    force: bool = False
    dry_run: bool = False
    resume: str | None = None

    @property
    def arch_flags(self) -> list[Flag]:
        return [("archs", arch) for arch in self.archs]

    @property
    def runtime_flags(self) -> list[Flag]:
        return [("runtime", self.runtime), ("image", self.image)]


def repeat_command(session: str, name: str | None, flags: Iterable[Flag]) -> str:
    """The command that runs one job alone. Flags with no value are left out."""
    words = [name] if name else []
    for flag, value in flags:
        if value:
            words += [f"--{flag}"] if value is True else [f"--{flag}", value]
    return shlex.join(["nox", "-s", session, *["--"] * bool(words), *words])
