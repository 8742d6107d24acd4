"""Parses Python source, even if it was written for a newer Python than the one that is running."""

import ast
import re
import warnings
from contextlib import suppress

# A file that uses one of these can bind any of its names, at any time.
REFLECTION = frozenset(
    {
        *("exec", "eval", "globals", "locals", "vars", "setattr", "delattr", "__builtins__"),
        *("__dict__", "__globals__", "__setattr__", "__delattr__", "f_globals", "f_locals"),
    }
)
_MAX_CHARACTERS = 300_000
_COMMENT_OR_STRING = re.compile(r"""(?i)#.*|(\b[rbuft]{1,2})?("{3}|'{3}|"|')""")
_TYPE_PARAMETERS = r"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])*\]"
_OLDER_FORMS = {
    rf"(?m)^([ \t]*(?:async +)?(?:def|class) +\w+) *{_TYPE_PARAMETERS}": r"\1",
    rf"(?m)^([ \t]*)type +(\w+) *(?:{_TYPE_PARAMETERS})? *=": r"\1\2 =",
    r"(?m)^([ \t]*except\*? +)([\w.]+(?: *, *[\w.]+)+) *:": r"\1(\2):",
    r"(?m)^([ \t]*)lazy +(?=import |from )": r"\1",
}


def parse_python(source: str) -> ast.Module:
    """Return a module's syntax tree, or raise `SyntaxError`.

    Newer syntax is rewritten first if need be. An f-string that can't be parsed becomes unknown.
    """
    if len(source) > _MAX_CHARACTERS:
        # A tree takes some hundred times the memory of its source.
        raise SyntaxError(f"it has more than {_MAX_CHARACTERS:,} characters")

    try:
        with suppress(SyntaxError):
            return _parse(source)
        source = _without_newer_strings(source)
        for pattern, replacement in _OLDER_FORMS.items():
            source = re.sub(pattern, replacement, source)
        return _parse(source)
    except (MemoryError, RecursionError):
        raise SyntaxError("it is nested too deeply") from None
    except ValueError as error:
        raise SyntaxError(str(error)) from None


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def _without_newer_strings(source: str) -> str:
    """Replace each f-string or t-string that this Python can't parse. Line numbers are kept."""
    parts, position = [], 0
    while start := _COMMENT_OR_STRING.search(source, position):
        has_fields = bool({"f", "t"} & set((start[1] or "").lower()))
        end = _string_end(source, start.end(), start[2], has_fields) if start[2] else start.end()
        text = source[start.start() : end]
        # One that could bind a name stays, so that the file is refused.
        if has_fields and ":=" not in text and REFLECTION.isdisjoint(re.findall(r"\w+", text)):
            try:
                _parse(text)
            except SyntaxError:
                text = 'f"""{__unknown__}' + "\n" * text.count("\n") + '"""'
        parts += [source[position : start.start()], text]
        position = end
    return "".join(parts) + source[position:]


def _string_end(source: str, position: int, quote: str, has_fields: bool) -> int:
    """Return the position after a string's closing quote. Quotes inside `{}` don't close it."""
    depth = 0
    while position < len(source):
        if not depth and source.startswith(quote, position):
            return position + len(quote)
        pair = source[position : position + 2]
        if (pair[0] == "\\" and pair != "\\{") or (not depth and pair == "{{"):
            position += 1
        elif has_fields and pair[0] == "{":
            depth += 1
        elif depth and pair[0] == "}":
            depth -= 1
        position += 1
    raise SyntaxError("a string is not closed")
