"""The settings that tests and examples share, checked and with their defaults filled in."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from wheelkiln.errors import ConfigError
from wheelkiln.model.plan import GpuDemand

from .project import check_variables, parse_size
from .schema import Gpus, Script

_SECONDS = {"h": 3600, "m": 60, "s": 1}


class Volume(NamedTuple):
    """A folder to mount into a script's container."""

    source: str
    target: str
    read_only: bool


class ScriptSettings(NamedTuple):
    """How a test or an example runs. The defaults here are the documented ones."""

    gpus: GpuDemand = GpuDemand(0, 1)
    timeout: float = 30 * 60
    retries: int = 0
    env: Mapping[str, str] = {}
    pass_env: tuple[str, ...] = ()
    volumes: tuple[Volume, ...] = ()
    shm_bytes: int = 8 << 30

    @property
    def longest(self) -> float:
        """The seconds that all attempts together may take."""
        return self.timeout * (self.retries + 1)

    def overlaid(self, table: Script, where: str) -> "ScriptSettings":
        """Return these settings with a table's keys applied. Variables and volumes add up."""
        check_variables([*table.env, *table.pass_env], where)
        if table.retries is not None and table.retries < 0:
            raise ConfigError(f"{where}.retries can't be negative. Write 0 for none.")
        volumes = [*self.volumes, *(_volume(text, f"{where}.volumes") for text in table.volumes)]
        timeout, shm = table.timeout, table.shm_size
        return ScriptSettings(
            self.gpus if table.gpus is None else _gpus(table.gpus, f"{where}.gpus"),
            self.timeout if timeout is None else parse_duration(timeout, f"{where}.timeout"),
            self.retries if table.retries is None else table.retries,
            {**self.env, **table.env},
            (*self.pass_env, *table.pass_env),
            tuple({volume.target: volume for volume in volumes}.values()),
            self.shm_bytes if shm is None else parse_size(shm, f"{where}.shm-size"),
        )


def parse_duration(text: str, where: str) -> float:
    """Return the seconds in a duration such as "90s" or "1h30m"."""
    compact = text.replace(" ", "").lower()
    parts = re.findall(r"(\d+(?:\.\d+)?)([hms])", compact, re.ASCII)
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in parts)
    if not seconds or "".join(map("".join, parts)) != compact:
        raise ConfigError(f"{where}: {text!r} is not a duration. Write '90s', '30m' or '1h30m'.")
    return seconds


def _gpus(value: int | Gpus, where: str) -> GpuDemand:
    if isinstance(value, int):
        demand = GpuDemand(value, value)
    else:
        demand = GpuDemand(value.min, max(value.min, 1) if value.max is None else value.max)
    if not 0 <= demand.least <= demand.most:
        raise ConfigError(
            f"{where} can't be negative, or have its min above its max. "
            "Write 2, or { min = 0, max = 2 }."
        )
    return demand


def _volume(text: str, where: str) -> Volume:
    match = re.fullmatch(r"([^:]+)(?::(/[^:]*))?(?::(ro|rw))?", text)
    if not match or not (match[2] or match[1]).startswith("/"):
        raise ConfigError(
            f"{where}: {text!r} is not a volume. Write 'FOLDER:/data', or 'FOLDER:/data:ro'."
        )
    return Volume(match[1], (match[2] or match[1]).rstrip("/") or "/", match[3] == "ro")
