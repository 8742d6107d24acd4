"""Loads and saves the JSON files that have a schema version."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wheelkiln.errors import WheelkilnError
from wheelkiln.model.formats import EXTRA_KEY, Document, Extensible

from .files import write_json

D = TypeVar("D", bound=Document)
T = TypeVar("T")


def load_document(
    path: Path, kind: type[D], fix: str, error: type[WheelkilnError] = WheelkilnError
) -> D:
    """Read a file as `kind`. If it is damaged, raise `error` with `fix` as the advice."""
    try:
        content = json.loads(path.read_bytes())
        schema = content.get("schema") if isinstance(content, dict) else None
        if not isinstance(schema, int):
            raise ValueError("it states no schema")
        if schema > kind.SCHEMA:
            raise error(f"{path} is from a newer wheelkiln. Upgrade.")
        del content["schema"]
        return from_json(content, kind)
    except (ValueError, RecursionError, msgspec.ValidationError) as problem:
        raise error(f"{path} is damaged ({problem}). {fix}") from None


def save_document(path: Path, document: Document) -> None:
    """Write a document atomically, with its schema version as the first field."""
    write_json(path, {"schema": document.SCHEMA, **to_json(document)})


def from_json(content: Any, kind: type[T]) -> T:
    """Convert parsed JSON to a struct, keeping the unknown fields of each `Extensible`."""
    value = msgspec.convert(content, kind)
    _keep_unknown_fields(value, content)
    return value


def to_json(value: object) -> Any:
    """Convert a struct to plain data, with its unknown fields back in their place."""
    return _flatten_extra(msgspec.to_builtins(value))


def _keep_unknown_fields(value: object, content: Any) -> None:
    if isinstance(value, msgspec.Struct):
        names = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
        for key in names.keys() & content.keys():
            _keep_unknown_fields(getattr(value, names[key]), content[key])
        if isinstance(value, Extensible):
            known = {*names, value.__struct_config__.tag_field}
            value.extra = {key: item for key, item in content.items() if key not in known}
    elif isinstance(value, list):
        for item, raw in zip(value, content, strict=True):
            _keep_unknown_fields(item, raw)
    elif isinstance(value, dict):
        for key, item in value.items():
            _keep_unknown_fields(item, content[key])


def _flatten_extra(content: Any) -> Any:
    if isinstance(content, list):
        return [_flatten_extra(item) for item in content]
    if not isinstance(content, dict):
        return content
    extra = content.pop(EXTRA_KEY, {})
    return {key: _flatten_extra(item) for key, item in content.items()} | extra
