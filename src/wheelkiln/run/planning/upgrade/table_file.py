"""Changes values in `[tool.wheelkiln]`, and keeps the file's comments, layout and line endings."""

import codecs
import re
import tomllib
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
        "pyproject.toml can't be edited safely, and is unchanged. Give each matrix and `compat` "
        "a [header] of its own, end each list's last entry with a comma, and run this again."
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
            if old and not isinstance(item[key], AoT):
                _end_with_comma(item, key)
            for added in value[len(old) :]:
                item[key].append(added if isinstance(item[key], AoT) else inline(added))
        elif isinstance(value, dict) and not is_inline and key != "variant":
            item[key] = value
        elif isinstance(item, InlineTable) and old is None:
            # tomlkit would put the new value right against the closing brace.
            item[key] = inline(value)
            if item.as_string().startswith("{ "):
                item.add(tomlkit.ws(" "))
        else:
            item[key] = inline(value)


def _end_with_comma(table: Any, key: str) -> None:
    """Give a list's last entry a comma if a comment's line follows it, since tomlkit adds none."""
    text, last = table[key].as_string(), table[key].item(-1).as_string()
    for match in re.finditer(re.escape(last), text):
        entries, rest = text[: match.end()], text[match.end() :]
        if re.sub("#.*", "", rest).strip() != "]" or not re.search(r"\n\s*#", rest):
            continue
        # The match may be in a comment, where it would take the bracket with it.
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(f"a = {entries}]") == tomllib.loads(f"a = {text}"):
                table[key] = tomlkit.value(f"{entries},{rest}")
                return


def inline(value: object) -> Any:
    """Return a value as it is written on one line."""
    if isinstance(value, dict):
        pairs = [
            f"{tomlkit.key(k).as_string()} = {inline(v).as_string()}" for k, v in value.items()
        ]
        return tomlkit.value(f"{{ {', '.join(pairs)} }}")
    if isinstance(value, list):
        return tomlkit.value(f"[{', '.join(inline(item).as_string() for item in value)}]")
    return tomlkit.item(value)
