"""Glob patterns, with the syntax of GitHub's path filters."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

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
    """Many paths, indexed by their folder and file names so that many filters can search them."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._first_matches: dict[tuple[str, ...], str | None] = {}

    def first_match(self, patterns: Sequence[str]) -> str | None:
        """Return the first path that the patterns match. A submodule, `name/`, counts as `name`."""
        key = tuple(patterns)
        if key not in self._first_matches:
            matches = PathFilter(patterns).matches
            paths = (self._paths[index] for index in self._candidates(patterns))
            self._first_matches[key] = next(
                (p for p in paths if matches(p) or (p[-1] == "/" and matches(p[:-1]))), None
            )
        return self._first_matches[key]

    def _candidates(self, patterns: Sequence[str]) -> Iterable[int]:
        """Return the positions, in order, of the paths that some pattern could match."""
        positions = []
        for pattern in patterns:
            if pattern.startswith("!"):
                continue
            names = _required_names(pattern)
            if not names:
                return range(len(self._paths))
            positions.append(min((self._by_name.get(name, []) for name in names), key=len))
        return heapq.merge(*positions)

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for index, path in enumerate(self._paths):
            for name in path.split("/"):
                positions[name].append(index)
        return positions


def _required_names(pattern: str) -> list[str]:
    """Return folder or file names that every path which matches the pattern has."""
    if re.search(r"[?+\[\\]|[^/]\*\*/", pattern):
        # These can match a slash, or make one optional, so that no name is certain to be whole.
        return []
    parts = _anchored(pattern).split("/")
    return [part for part in parts if part and "*" not in part]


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
