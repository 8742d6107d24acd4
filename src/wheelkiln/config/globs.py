"""Glob patterns, with the syntax of GitHub's path filters."""

import re
from collections.abc import Sequence

from wheelkiln.errors import ConfigError

_TOKEN = re.compile(r"\*\*/|\*\*|\*|\\.|\[[^\]]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}


class PathFilter:
    """A list of patterns. The last one that matches a path decides; a leading `!` excludes."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._rules = [(not p.startswith("!"), _compile(p.removeprefix("!"))) for p in patterns]

    def matches(self, path: str) -> bool:
        return next((keep for keep, rule in reversed(self._rules) if rule.fullmatch(path)), False)


def escape(path: str) -> str:
    """Return a pattern that matches exactly this path."""
    return re.sub(r"([*?+\[\]!\\])", r"\\\1", path)


def _compile(pattern: str) -> re.Pattern[str]:
    parts: list[str] = []
    repeatable = False
    for token in _TOKEN.findall(pattern.removeprefix("./").removeprefix("/")):
        if token in "?+" and repeatable:
            # As on GitHub, these repeat the character before them.
            parts.append(token)
            repeatable = False
            continue
        repeatable = token not in _WILDCARDS
        if token.startswith("[") and len(token) > 1:
            parts.append("[" + re.escape(token[1:-1]).replace("\\-", "-") + "]")
        else:
            parts.append(_WILDCARDS.get(token) or re.escape(token[-1]))
    try:
        return re.compile("".join(parts), re.DOTALL)
    except re.error as error:
        raise ConfigError(f"the path filter {pattern!r} is wrong: {error.msg}.") from None
