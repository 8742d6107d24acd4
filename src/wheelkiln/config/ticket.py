"""What one machine decided for a run, so that every other plans the very same jobs."""

import os

import msgspec

from wheelkiln.errors import ConfigError

VARIABLE = "WHEELKILN_TICKET"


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


def read_ticket() -> Ticket | None:
    try:
        text = os.environ.get(VARIABLE)
        return msgspec.json.decode(text, type=Ticket) if text else None
    except msgspec.DecodeError as error:
        raise ConfigError(
            f"{VARIABLE} must be the `ticket` that `invoke plan --github` gave ({error})."
        ) from None
