"""Glob patterns, with the syntax of GitHub's path filters."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from wheelkiln.errors import ConfigError

_TOKEN = re.compile(r"\*\*/|\*\*|\*|\\.|\[[^\]]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}


class PathFilter:
    """A list of patterns. The last one that matches a path decides; a leading `!` excludes."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self._rules = [(not p.startswith("!"), _compile(p.removeprefix("!"))) for p in patterns]

    def matches(self, path: str) -> bool:
        return next((keep for keep, rule in reversed(self._rules) if rule.fullmatch(path)), False)

    def excludes(self, path: str) -> bool:
        """Return whether a pattern with `!` leaves the path out on purpose."""
        decisions = (keep for keep, rule in reversed(self._rules) if rule.fullmatch(path))
        return not next(decisions, True)

    def may_match_below(self, folder: str) -> bool:
        """Return whether a file in a folder whose content is unknown could match."""
        if self.excludes(folder) or self.excludes(f"{folder}/"):
            return False
        for pattern in self._patterns:
            start, *rest = re.split(r"(?=[*?+\[\\])", _anchored(pattern), maxsplit=1)
            goes_deeper = bool(rest) and ("/" in rest[0] or "**" in rest[0])
            if start.startswith(f"{folder}/") or (goes_deeper and f"{folder}/".startswith(start)):
                return True
        return self.matches(folder)


class PathIndex:
    """Many paths, in order, so that a search tries only those that start as a pattern does."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = sorted(paths)
        self._first_matches: dict[tuple[str, ...], str | None] = {}

    def first_match(self, patterns: Sequence[str]) -> str | None:
        """Return the first path that the patterns match. A submodule, `name/`, counts as `name`."""
        key = tuple(patterns)
        if key not in self._first_matches:
            self._first_matches[key] = min(self._matches(patterns), default=None)
        return self._first_matches[key]

    def _matches(self, patterns: Sequence[str]) -> Iterator[str]:
        """Yield, for each pattern, the first of its paths that the whole filter keeps."""
        matches = PathFilter(patterns).matches
        for pattern in (pattern for pattern in patterns if not pattern.startswith("!")):
            start = _literal_start(pattern)
            first, end = (bisect_left(self._paths, text) for text in (start, start + "\U0010ffff"))
            own = re.compile(_compile(pattern).pattern + "/?", re.DOTALL)
            for path in filter(own.fullmatch, self._paths[first:end]):
                if matches(path) or matches(path.removesuffix("/")):
                    yield path
                    break


def _literal_start(pattern: str) -> str:
    """Return the text that every path which matches the pattern starts with."""
    return re.split(r"(?s).?\?|[*+\[\\]", _anchored(pattern), maxsplit=1)[0]


def escape(path: str) -> str:
    """Return a pattern that matches exactly this path."""
    return re.sub(r"([*?+\[\]!\\])", r"\\\1", path)


def _anchored(pattern: str) -> str:
    return pattern.removeprefix("./").removeprefix("/")


def _compile(pattern: str) -> re.Pattern[str]:
    parts: list[str] = []
    repeatable = False
    for token in _TOKEN.findall(_anchored(pattern)):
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
