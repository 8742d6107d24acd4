"""Decides which of torch's and Python's headers a file needs.

A header is needed if:

- the file's own code includes it, and it is no umbrella;
- a needed header includes it, and neither is an umbrella;
- it declares a name that the file's own code mentions, or a needed header that relies on an
  umbrella. So a name has all of its overloads, or none;
- it adds to what needed headers declare: an overload, an operator, a specialization, or the body of
  a member.

A name that is missed gives an error, and then the real headers are used. The last rule is for what
would give none.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from .declarations import (
    CLASS,
    FORWARD,
    FUNCTION,
    IDENTIFIER,
    USING,
    CppDeclaration,
    read_declarations,
    without_literals,
)
from .headers import Headers

# Code reaches these without naming them, by using-directives and argument-dependent lookup.
_ALWAYS_VISIBLE = {"at", "c10", "std", "torch"}
_NAMESPACE_USE = re.compile(r"\b(\w+)\s*::|\bnamespace\b([\w\s:=]*)")
_USES_TORCH = re.compile(r"\b(?:at|c10|torch|pybind11)::")
_PARAMETER_NAME = re.compile(r"(?<=[\w&*>])\s+\w+\s*(?=[,)=])|(?<=[&*])\w+\s*(?=[,)=])")


class HeaderSelection:
    """The headers that one file needs. `texts` has each file's preprocessed text, in all passes."""

    def __init__(self, headers: Headers, texts: Mapping[str, str]) -> None:
        self._headers = headers
        self._texts = texts
        optional = headers.torch | headers.python
        self.own = {
            file
            for file, text in texts.items()
            if file not in optional and (file not in headers.toolchain or _USES_TORCH.search(text))
        }
        """The project's files, and those of libraries that may use torch or Python."""
        self.needed: set[str] = set()
        self._declarations = {file: read_declarations(texts.get(file, "")) for file in optional}
        self._by_name: dict[str, list[tuple[str, CppDeclaration]]] = defaultdict(list)
        for file, declarations in self._declarations.items():
            for declaration in declarations:
                self._by_name[declaration.name].append((file, declaration))
        self._select(optional)

    def _select(self, optional: set[str]) -> None:
        headers = self._headers
        code = without_literals("\n".join(self._texts[file] for file in self.own))
        included = {new for file in self.own & headers.files for new in headers.includes(file)}
        wanted = (included & headers.torch) - headers.umbrellas
        users = headers.umbrellas | headers.dependents(headers.umbrellas)
        mentions = [_Mentions(code, optional)]
        while True:
            for file in self._add(wanted) & users:
                included = headers.reached_from([file], headers.torch.__contains__)
                mentions.append(_Mentions(without_literals(self._texts.get(file, "")), included))
            wanted = {file for some in mentions for file in self._named_by(some)}
            wanted |= self._adding_to_needed(mentions[0])
            if not wanted:
                return

    def _add(self, files: set[str]) -> set[str]:
        """Mark headers as needed, with those that they include. Return the ones that are new."""
        headers = self._headers
        ordinary = headers.torch - headers.umbrellas
        reached = headers.reached_from(files, ordinary.__contains__)
        new = (files | (reached - headers.umbrellas)) - self.needed
        if new & headers.python:
            # These headers don't stand alone, and pybind11 fails only at run time without one.
            new |= headers.python - self.needed
        self.needed |= new
        return new

    def _named_by(self, mentions: _Mentions) -> Iterable[str]:
        """Yield the headers, not yet needed, that declare a name which some code may mean."""
        for name in mentions.names.intersection(self._by_name):
            for file, declaration in self._by_name[name]:
                if file in self.needed or file not in mentions.headers:
                    continue
                if declaration.kind == FORWARD or self._repeats_a_name(declaration):
                    continue
                is_visible = mentions.namespaces.issuperset(declaration.namespace)
                if is_visible or self._is_found_by_an_argument(declaration):
                    yield file

    def _repeats_a_name(self, declaration: CppDeclaration) -> bool:
        """Return whether this is a `using at::NAME` in `torch`, which sees all of `at` anyway."""
        if declaration != CppDeclaration(("torch",), declaration.name, USING, "at"):
            return False
        others = (other for _, other in self._by_name[declaration.name])
        return all(other.kind == USING for other in others if other.namespace == ("torch",))

    def _is_found_by_an_argument(self, declaration: CppDeclaration) -> bool:
        """Return whether a function takes a needed class of its own namespace."""
        return any(
            file in self.needed and other.namespace == declaration.namespace
            for name in _type_names(declaration)
            for file, other in self._classes(name)
        )

    def _adding_to_needed(self, own: _Mentions) -> set[str]:
        """Return the headers, not yet needed, that can change what needed declarations do."""
        declared = [each for file in self.needed for each in self._declarations[file]]
        namespaces = {each.namespace for each in declared if each.kind != FORWARD}
        functions = {(each.namespace, each.name) for each in declared if each.kind == FUNCTION}
        return {
            file
            for file in self._headers.torch - self.needed
            for each in self._declarations[file]
            if not each.name or (each.kind == FUNCTION and (each.namespace, each.name) in functions)
            if each.namespace in namespaces or own.namespaces.issuperset(each.namespace)
            if self._extends_a_needed_name(each) and not self._is_for_an_unneeded_class(file, each)
            # std::hash has no default, so the lack of a specialization is an error.
            if each.extends != "hash" or _type_names(each) <= own.names | _ALWAYS_VISIBLE
        }

    def _extends_a_needed_name(self, declaration: CppDeclaration) -> bool:
        """Return False if the template or class that it adds to is in an unneeded header."""
        named = self._by_name.get(declaration.extends, []) if declaration.extends else []
        named = [found for found in named if found[1].namespace == declaration.namespace] or named
        named = [found for found in named if found[1].kind != FORWARD] or named
        return not named or any(file in self.needed for file, _ in named)

    def _is_for_an_unneeded_class(self, file: str, declaration: CppDeclaration) -> bool:
        names = _type_names(declaration)
        visible = {*_ALWAYS_VISIBLE, *declaration.namespace, *names}
        for name in names:
            homes = {home for home, c in self._classes(name) if visible.issuperset(c.namespace)}
            if file in homes or (homes and homes.isdisjoint(self.needed)):
                return True
        return False

    def _classes(self, name: str) -> list[tuple[str, CppDeclaration]]:
        return [found for found in self._by_name.get(name, ()) if found[1].kind == CLASS]


class _Mentions:
    """The names and namespaces in some code, and the headers that it could take them from."""

    def __init__(self, code: str, headers: set[str]) -> None:
        self.headers = headers
        self.names = set(IDENTIFIER.findall(code))
        self.namespaces = set(_ALWAYS_VISIBLE)
        for qualifier, opened in set(_NAMESPACE_USE.findall(code)):
            self.namespaces.update(IDENTIFIER.findall(qualifier or opened))


def _type_names(declaration: CppDeclaration) -> set[str]:
    return set(IDENTIFIER.findall(_PARAMETER_NAME.sub("", declaration.signature)))
