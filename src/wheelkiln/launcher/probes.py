"""Tells whether `__has_include` may be asked about a header whose name no directive spells out.

No compiler reports the headers that it probed and did not find, so they are read from the text.
Only the plain forms are understood: https://en.cppreference.com/w/cpp/preprocessor/include
"""

from __future__ import annotations

import re

_BUILT_IN = {b"__has_include", b"__has_include_next", b"__has_include__", b"__has_include_next__"}
_IGNORED = re.compile(rb"/\*.*?\*/|//.*|\\\r?\n|\bdefined[\s(]*\w+", re.DOTALL)
_EXPANDED = re.compile(
    rb"(?:#|%:)\s*(?:(?:el)?if\b|define\s+(?P<macro>\w+)(?:\((?P<parameters>[^)]*)\))?)(?P<body>.*)",
    re.DOTALL,
)
_LITERAL = re.compile(rb"""\s*\(\s*(?:<([^<>]*)>|"[^"]*")\s*\)""")


def has_unknown_probe(own: list[bytes], of_libraries: list[bytes]) -> bool:
    """Return whether the project's directives, with those of its libraries, hide a probed name."""
    probes = set(_BUILT_IN)
    while True:
        known = len(probes)
        mention = re.compile(b"|".join(sorted(probes)))
        for directives, is_own in ((own, True), (of_libraries, False)):
            for directive in filter(mention.search, directives):
                parts = _EXPANDED.match(_IGNORED.sub(b" ", directive))
                if not parts or _is_spelled_out(parts, probes, is_own):
                    continue
                if not parts["macro"]:
                    return True
                # Whatever uses this macro probes too.
                probes.add(parts["macro"])
        if len(probes) == known:
            return False


def _is_spelled_out(directive: re.Match[bytes], probes: set[bytes], is_own: bool) -> bool:
    """Return whether each probe in a directive is for a header that it names literally."""
    body = directive["body"]
    parameters = set(re.findall(rb"\w+", directive["parameters"] or b""))
    for word in re.finditer(rb"\w+", body):
        if word[0] not in probes:
            continue
        literal = _LITERAL.match(body, word.end())
        if not literal or parameters & {*re.findall(rb"\w+", literal[1] or b"")}:
            return False
        # Inside a macro, or as its argument, the words between < and > may be macros themselves.
        if is_own and (directive["macro"] or word[0] not in _BUILT_IN):
            return False
    return True
