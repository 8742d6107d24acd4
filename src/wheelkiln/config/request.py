"""What the command line adds to the configuration."""

import msgspec


class Request(msgspec.Struct, kw_only=True):
    """Each list that is not empty replaces the configured one."""

    names: list[str] = []
    python: list[str] = []
    torch: list[str] = []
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
