"""Changes values in `[tool.wheelkiln]`, and keeps the file's comments, layout and line endings."""

import codecs
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, InlineTable

from wheelkiln.config.decode import parse_toml
from wheelkiln.errors import ConfigError

Table = dict[str, Any]


def rewritten(content: bytes, table: Table) -> bytes:
    """Return a pyproject.toml whose `[tool.wheelkiln]` is `table`."""
    expected = parse_toml(content, "pyproject.toml")
    before, expected["tool"]["wheelkiln"] = expected["tool"]["wheelkiln"], table
    text = content.decode("utf-8-sig")
    has_crlf = text.count("\r\n") == text.count("\n") > 0
    mark = codecs.BOM_UTF8 if content.startswith(codecs.BOM_UTF8) else b""
    # Below a dotted key, tomlkit gives a new table a wrong header. So the result is read back, and
    # inline tables are the second choice.
    for is_inline in (False, True):
        with suppress(TOMLKitError, ConfigError, ValueError):
            document: Any = tomlkit.parse(text.replace("\r\n", "\n") if has_crlf else text)
            _update(document["tool"]["wheelkiln"], before, table, is_inline=is_inline)
            edited = tomlkit.dumps(document)
            if parse_toml(edited.encode(), "pyproject.toml") == expected:
                return mark + (edited.replace("\n", "\r\n") if has_crlf else edited).encode()
    raise ConfigError(
        "pyproject.toml can't be edited safely, and is unchanged. Give each matrix and "
        "`compat` a [header] of its own, and run this again."
    )


def _update(item: Any, before: Table, after: Table, *, is_inline: bool) -> None:
    is_inline = is_inline or isinstance(item, InlineTable)
    for key, value in after.items():
        old = before.get(key)
        if value == old:
            continue
        if isinstance(value, dict) and old is not None:
            _update(item[key], old, value, is_inline=is_inline)
        elif isinstance(value, list) and old is not None and value[: len(old)] == old:
            for added in value[len(old) :]:
                item[key].append(added if isinstance(item[key], AoT) else _inline(added))
        elif isinstance(value, dict) and not is_inline and key != "variant":
            item[key] = value
        elif isinstance(item, InlineTable) and old is None:
            # tomlkit would put the new value right against the closing brace.
            item[key] = _inline(value)
            if item.as_string().startswith("{ "):
                item.add(tomlkit.ws(" "))
        else:
            item[key] = _inline(value)


def _inline(value: object) -> Any:
    """Return a value as it is written on one line."""
    if isinstance(value, dict):
        pairs = [
            f"{tomlkit.key(k).as_string()} = {_inline(v).as_string()}" for k, v in value.items()
        ]
        return tomlkit.value(f"{{ {', '.join(pairs)} }}")
    if isinstance(value, list):
        return tomlkit.value(f"[{', '.join(_inline(item).as_string() for item in value)}]")
    return tomlkit.item(value)
