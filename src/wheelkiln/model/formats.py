"""Base classes of the files that users keep, which every later release must open."""

from typing import Any, ClassVar

import msgspec

EXTRA_KEY = "**"


class Extensible(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A JSON object whose unknown fields survive loading and saving.

    A field without a default is always written; one with a default only when it differs.
    """

    extra: dict[str, Any] = msgspec.field(default_factory=dict, name=EXTRA_KEY)


class Document(Extensible):
    """A whole file. Its `schema` field is checked on loading, and added on saving."""

    SCHEMA: ClassVar[int] = 1
