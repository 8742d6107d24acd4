"""The ticket: what the planning machine decided, so that every runner plans the same jobs."""

import os
from typing import Any

import msgspec

from wheelkiln.errors import ConfigError

VARIABLE = "WHEELKILN_TICKET"


class Trial(msgspec.Struct):
    """The settings that replace the table's in a run that tries a framework's newest version."""

    matrices: dict[str, dict[str, Any]]
    """By wheel."""
    compat: dict[str, dict[str, Any]]


class Ticket(msgspec.Struct):
    head: str | None
    date: str
    inputs: dict[str, str]
    pins: dict[str, str]
    unresolved: dict[str, str]
    base: str | None = None
    everything: str | None = None
    nightly: bool = False
    publish: bool = False
    require_gpus: bool | None = None
    trial: Trial | None = None
    released: bool = False
    """Whether the publish targets have the current version."""


def read_ticket() -> Ticket | None:
    """Return the ticket in `WHEELKILN_TICKET`, or None if that is not set."""
    try:
        text = os.environ.get(VARIABLE)
        return msgspec.json.decode(text, type=Ticket) if text else None
    except msgspec.DecodeError as error:
        raise ConfigError(
            f"{VARIABLE} must be the `ticket` that `invoke plan --github` gave ({error})."
        ) from None
