"""The JSON schema of `[tool.wheelkiln]`, for editors."""

import json
from typing import Any

import msgspec

from wheelkiln.config.schema import Config, Table
from wheelkiln.matrix.compatibility import compat_tables


def schema_text() -> str:
    """Return the schema as JSON text."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    tables = {axis: dict[str, table.entry_type] for axis, table in compat_tables().items()}  # type: ignore[name-defined]
    compat = msgspec.defstruct(
        "Compat", [(axis, kind, {}) for axis, kind in tables.items()], bases=(Table,)
    )
    (root, compat_schema), definitions = msgspec.json.schema_components([Config, compat])
    # `Config` leaves `compat` untyped, since each framework brings its own keys.
    definitions["Config"]["properties"]["compat"] = compat_schema
    return json.dumps(schema | _with_numbers(root | {"$defs": definitions}), indent=1) + "\n"


def _with_numbers(node: Any) -> Any:
    """Allow a number wherever the schema has a string, since `python = 3.10` is read as text."""
    if isinstance(node, list):
        return [_with_numbers(item) for item in node]
    if not isinstance(node, dict):
        return node
    loose = {key: _with_numbers(value) for key, value in node.items()}
    return loose | {"type": ["string", "number"]} if node.get("type") == "string" else loose
