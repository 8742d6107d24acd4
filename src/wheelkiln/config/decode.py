"""Parses TOML and converts it to typed tables, with errors that name the key and the fix."""

import re
import tomllib
import types
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import msgspec

from wheelkiln.errors import ConfigError, suggest
from wheelkiln.system.files import decode_text

from .limits import MOST_FILE_BYTES, check_file_size, check_nesting, nested_too_deeply
from .schema import Table

T = TypeVar("T", bound=Table)

_EXPECTED = {str: "a string", bool: "true or false", int: "a whole number"}


def parse_toml(data: bytes, name: str | Path) -> dict[str, Any]:
    """Parse a TOML file, which the format requires to be UTF-8. Messages call it `name`."""
    check_file_size(len(data), MOST_FILE_BYTES, name)
    try:
        # Floats stay text: `3.10` is a version, and not 3.1.
        document = tomllib.loads(decode_text(data, name), parse_float=str)
    except RecursionError:
        raise nested_too_deeply(name) from None
    except ValueError as error:
        raise ConfigError(f"{name} is not valid TOML: {error}") from None
    check_nesting(document, _items_of, name)
    return document


def _items_of(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def read_pyproject(folder: Path, name: str = "") -> dict[str, Any]:
    """Return a folder's pyproject.toml, or an empty table if it has none.

    `name` is what error messages call the file, in place of its path.
    """
    file = folder / "pyproject.toml"
    return parse_toml(file.read_bytes(), name or file) if file.is_file() else {}


def value_at(document: Any, keys: str) -> Any:
    """Return the value under a dotted key, or None if any part of the key is missing."""
    for key in keys.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def decode(value: object, table: type[T], where: str) -> T:
    """Convert a parsed table to its struct. `where` is the table's dotted key, for messages."""
    return cast("T", _convert(value, table, where))


def child(where: str, key: str) -> str:
    """Return the dotted key of an entry of the table `where`, quoted if TOML needs that."""
    return f"{where}.{key}" if re.fullmatch(r"[\w-]+", key) else f'{where}."{key}"'


def as_text(value: object, where: str) -> str:
    """Return a value as a string, or raise. A whole number counts as its digits."""
    return cast("str", _convert(value, str, where))


def as_table(value: object, where: str) -> dict[str, Any]:
    """Return a value that must be a table, or raise."""
    if not isinstance(value, dict):
        raise ConfigError(f"{where} must be a table, not {_show(value)}. Write it as [{where}].")
    return value


def as_list(value: object, where: str) -> list[Any]:
    """Return a value that must be a list, or raise."""
    if not isinstance(value, list):
        fix = "Put it in [ ]." if isinstance(value, dict) else f"Write [{_show(value)}]."
        raise ConfigError(f"{where} must be a list, not {_show(value)}. {fix}")
    return value


def _convert(value: object, kind: Any, where: str) -> object:
    """Check a value against a type annotation, and return it converted."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (types.UnionType, Union):
        # `gpus = 2` is short for a table, and `base = "a"` for a list.
        is_long_form = isinstance(value, dict | list) and arguments[1] is not types.NoneType
        return _convert(value, arguments[1] if is_long_form else arguments[0], where)
    if origin is Literal:
        if value not in arguments:
            raise ConfigError(f"{where} can't be {_show(value)}. {suggest(str(value), arguments)}")
        return value
    if origin is list:
        return [_convert(item, arguments[0], where) for item in as_list(value, where)]
    if origin is dict:
        items = as_table(value, where).items()
        return {key: _convert(item, arguments[1], child(where, key)) for key, item in items}
    if kind is Any:
        return value
    if issubclass(kind, Table):
        return _convert_table(as_table(value, where), kind, where)
    if kind is str and type(value) is int:
        return str(value)
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        fix = " Put it in quotes." if kind is str and not isinstance(value, list | dict) else ""
        raise ConfigError(f"{where} must be {_EXPECTED[kind]}, not {_show(value)}.{fix}")
    if isinstance(value, str) and "\0" in value:
        raise ConfigError(f"{where} holds a NUL character. Remove it.")
    return value


def _convert_table(value: dict[str, Any], kind: type[Table], where: str) -> Table:
    names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    kinds = _field_types(kind)
    fields = {}
    for key, item in value.items():
        if key not in names:
            raise ConfigError(f"{child(where, key)} is not a known key. {suggest(key, names)}")
        fields[names[key]] = _convert(item, kinds[names[key]], child(where, key))
    return kind(**fields)


@cache
def _field_types(kind: type[Table]) -> dict[str, Any]:
    return get_type_hints(kind)


def _show(value: object) -> str:
    """Describe a value for an error message."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a table"
    return msgspec.json.encode(value).decode()
