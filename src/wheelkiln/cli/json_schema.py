"""The JSON schema of `[tool.wheelkiln]`, for editors."""

import json
from typing import Any

import msgspec

from wheelkiln.config.schema import Config


def schema_text() -> str:
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(schema | _with_numbers(msgspec.json.schema(Config)), indent=1) + "\n"


def _with_numbers(node: Any) -> Any:
    """We read `python = 3.10` as text."""
    if isinstance(node, list):
        return [_with_numbers(item) for item in node]
    if not isinstance(node, dict):
        return node
    loose = {key: _with_numbers(value) for key, value in node.items()}
    return loose | {"type": ["string", "number"]} if node.get("type") == "string" else loose
