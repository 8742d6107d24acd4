"""Finds the source of the constants that device code names, directly or through other constants.

The lowered C shows a constant's value in most places, but not in all: not in every attribute, nor
in an asm operand. So a fingerprint also covers these declarations as they are written.

This is no C++ parser. It splits text at braces and semicolons, and matches names without regard to
scope or overloading, so it finds more declarations than are really used.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_TOKEN = re.compile(rb""""(?:[^"\\\n]|\\.)*"|(?<!\d)'(?:[^'\\\n]|\\.)*'|[{};]""")
_NAME = re.compile(rb"\b[A-Za-z_]\w*")
_QUALIFIED_NAME = re.compile(rb"\b[A-Za-z_]\w*(?:\s*::\s*[A-Za-z_]\w*)*")
_NAMESPACE = re.compile(rb'\s*(?:(?:inline\s+)?namespace\b\s*(\w*)[^;=]*|extern\s*"C(?:\+\+)?"\s*)')
_USING_NAMESPACE = re.compile(rb"\bnamespace\s+(?:\w+\s*=\s*)?(?:::)?(\w+)")
_PARENTHESES = rb"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_DECORATION = re.compile(
    rb"\b(?:__attribute__|alignas|decltype)\s*%s|\[\[.*?\]\]|\b(?:public|private|protected)\s*:"
    % _PARENTHESES,
    re.DOTALL,
)
# These would otherwise be taken for a template's bracket, or for the start of a value.
_OPERATOR = re.compile(rb"[<>=!]=|<<|->")
_BASE_CLASSES = re.compile(rb"(?<!:):(?!:).*", re.DOTALL)
_ANGLE_BRACKETS = re.compile(rb"<[^<>]*>")
_CLASS = re.compile(rb"\s*(?:template\s*)?(?:typedef\s+)?(?:struct|class|union)\s+([\w:]*)[^(=]*$")
_DECLARED_NAME = re.compile(rb"(\w+)\s*(?:[(\[=]|$)")
_CONSTANT = re.compile(
    rb"\b(?:constexpr|consteval|enum|typedef|using)\b|^[^(]*\bconst\b[^(]*(?:=|$)"
)
_DEVICE_ATTRIBUTE = re.compile(rb"__attribute__\(\((?:device|global)\)\)")


class _Declaration(NamedTuple):
    """A declaration outside any class or function. Of a class, only its constants are kept."""

    text: bytes
    namespace: bytes
    """The outermost namespace that it is in; empty for none."""
    varies: bool
    """Whether its file differs between the cells of the matrix."""
    defined_class: bytes = b""
    """For a library's class outside `std`, its name."""
    for_types: tuple[bytes, ...] = ()
    """For a library's specialization or overload in `std`, the types that it is for."""


def named_constants(
    device_code: bytes, lowered: bytes, parts: Iterable[tuple[bytes, bool]]
) -> list[bytes]:
    """Return the varying declarations that the source of the device code leads to.

    `lowered` is the device code as lowered C. `parts` is the preprocessed text less its directives,
    in order. Each part comes with whether its file varies. Only varying declarations can differ
    under an equal key.
    """
    by_name, opened = _read_declarations(parts)
    classes = {d.defined_class for some in by_name.values() for d in some if d.varies}
    found: set[_Declaration] = set()
    named: set[_Declaration] = set()
    pending = {_Declaration(device_code, b"", varies=False)}
    while pending:
        found |= pending
        named.update(used for user in pending for used in _named_by(user, by_name, opened))
        unreached_classes = classes.difference(d.defined_class for d in found if d.varies)
        pending = _without_unused_additions(named - found, unreached_classes, lowered)
    return sorted({b" ".join(used.text.split()) for used in found if used.varies})


def _without_unused_additions(
    declarations: set[_Declaration], unreached_classes: set[bytes], lowered: bytes
) -> set[_Declaration]:
    """Return the declarations, less the additions to `std` for classes that no device code uses.

    Naming `numeric_limits` doesn't use its specialization for every one of torch's classes.
    """
    candidates = unreached_classes.intersection(name for d in declarations for name in d.for_types)
    # A template argument that only host code names is still part of a mangled name.
    unused = {name for name in candidates if b"%d%s" % (len(name), name) not in lowered}
    return {d for d in declarations if not (d.for_types and unused.issuperset(d.for_types))}


def _named_by(
    user: _Declaration, by_name: dict[bytes, list[_Declaration]], opened: set[bytes]
) -> Iterator[_Declaration]:
    """Yield each declaration that a name in `user` may mean."""
    for qualified in set(_QUALIFIED_NAME.findall(user.text)):
        names = _NAME.findall(qualified)
        for used in (d for name in names for d in by_name.get(name, ())):
            # `max` in a kernel is not torch's, unless the project has opened that namespace.
            if user.varies or used.namespace in opened or used.namespace == names[0]:
                yield used


def _read_declarations(
    parts: Iterable[tuple[bytes, bool]],
) -> tuple[dict[bytes, list[_Declaration]], set[bytes]]:
    """Return the declarations by name, and the namespaces that the unvarying code has opened."""
    text, varying_spans = _join(parts)
    by_name: dict[bytes, list[_Declaration]] = {}
    opened = {b""}
    for start, piece, namespace in _split(text):
        varies = any(first <= start < last for first, last in varying_spans)
        if not varies:
            opened.update([namespace], _USING_NAMESPACE.findall(piece))
        for names, kept in _constants_in(piece):
            declaration = _Declaration(kept, namespace, varies)
            head, brace, _ = piece.partition(b"{")
            if varies and brace and namespace == b"std":
                declaration = declaration._replace(for_types=_library_types(head))
            elif varies and brace and names and _CLASS.match(_plain_head(head)):
                declaration = declaration._replace(defined_class=names[0])
            for name in names:
                by_name.setdefault(name, []).append(declaration)
    return by_name, opened


def _library_types(head: bytes) -> tuple[bytes, ...]:
    """Return the names in a declaration's head that are qualified, other than by `std`."""
    signature = _BASE_CLASSES.sub(b"", _DECORATION.sub(b" ", head))
    qualified = map(_NAME.findall, _QUALIFIED_NAME.findall(signature))
    return tuple(names[-1] for names in qualified if len(names) > 1 and names[0] != b"std")


def _join(parts: Iterable[tuple[bytes, bool]]) -> tuple[bytes, list[tuple[int, int]]]:
    """Return the whole text, and the ranges of it that vary."""
    texts, spans, length = [], [], 0
    for text, varies in parts:
        if varies:
            spans.append((length, length + len(text)))
        texts.append(text)
        length += len(text)
    return b"".join(texts), spans


def _split(text: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the position of each declaration's end, its text, and its outermost namespace."""
    namespaces: list[bytes] = []
    start = depth = 0
    is_function = False
    for token in _TOKEN.finditer(text):
        if token[0] == b"{":
            if depth == 0:
                head = text[start : token.start()]
                if namespace := _NAMESPACE.fullmatch(head):
                    namespaces.append(namespace[1] or b"")
                    start = token.end()
                    continue
                is_function = b")" in _plain_head(head).partition(b"=")[0] or b"operator" in head
            depth += 1
        elif token[0] == b"}" and depth == 0:
            del namespaces[-1:]
            start = token.end()
        elif token[0] in (b"}", b";"):
            if token[0] == b"}":
                depth -= 1
            if depth == 0 and (token[0] == b";" or is_function):
                outermost = next(filter(None, namespaces), b"")
                yield token.start(), text[start : token.end()], outermost
                start = token.end()


def _plain_head(head: bytes) -> bytes:
    """Return the start of a declaration without attributes, parameters or template arguments."""
    head = re.sub(_PARENTHESES, b"()", _DECORATION.sub(b" ", head))
    head, count = _OPERATOR.sub(b" ", head), 1
    while count:
        head, count = _ANGLE_BRACKETS.subn(b" ", head)
    return head


def _constants_in(declaration: bytes) -> Iterator[tuple[list[bytes], bytes]]:
    """Yield the names that a declaration defines and the text to keep, if it holds a constant."""
    head, brace, body = declaration.rstrip(b";").partition(b"{")
    plain, after_body = _plain_head(head), body.rpartition(b"}")[2]
    if brace and (found := _CLASS.match(plain)):
        inside = body.rpartition(b"}")[0]
        members = [kept for _, piece, _ in _split(inside) for _, kept in _constants_in(piece)]
        # The head has the base classes, which may hold constants too.
        yield _NAME.findall(found[1])[-1:] + _NAME.findall(after_body), b" ".join([head, *members])
    elif re.search(rb"\benum\b", plain):
        yield [*_NAME.findall(plain.partition(b":")[0])[-1:], *_NAME.findall(body)], declaration
    elif _CONSTANT.search(plain) or (not brace and _DEVICE_ATTRIBUTE.search(head)):
        # A device function's attributes may be on a declaration apart from its body.
        name = _DECLARED_NAME.search(plain)
        yield [name[1]] if name else [], declaration
