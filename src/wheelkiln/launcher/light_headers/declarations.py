"""Lists what preprocessed C++ declares at namespace scope.

This is not a parser. Where it can't tell, it reports a name too many, or a declaration with no
name, and either only makes `selection.py` keep a header that it could have left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

CLASS, FORWARD, FUNCTION, USING, OTHER = "class", "forward", "function", "using", "other"

IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_LITERAL_OR_PRAGMA = re.compile(
    r'R"(\w*)\((?s:.*?)\)\1"|"(?:[^"\\\n]|\\.)*"|\'(?:\\.[^\'\n]*|[^\'\\\n])\'|\n#[^\n]*'
)
_END_OF_HEAD = re.compile(r"[{};]")
_BRACE = re.compile(r"[{}]")
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\[\[.*?\]\]")
_SCOPE = re.compile(r'(inline\s+)?namespace\b([\w\s:]*)|extern\s*""')
_NAMESPACE_ALIAS = re.compile(r"namespace\s+(\w+)\s*=")
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)|<[^<>()]*>")
_POINTER_NAME = re.compile(r"\(\s*[*&]\s*(\w+)\s*\)\s*[(\[]")
_USING = re.compile(r"using\s+(?:::)?([\w:]+)::(\w+)")
_OPERATOR = re.compile(r"\boperator\b")
_TYPE_PARAMETER = re.compile(r"\b(?:typename|class)(?:\s*\.\.\.\s*|\s+)(\w+)\s*[,=>]")
_END_OF_DECLARATOR = re.compile(r"(?<!:):(?!:)|\bfinal\b|->")
# These match a head whose brackets are collapsed: `(...)` to `@`, and `<...>` to `$`.
_CLASS_HEAD = re.compile(
    r"(?:template\s*\$\s*)*(?:class|struct|union|enum(?:\s+class|\s+struct)?)\s+(?:alignas@\s*)?\w+"
)
_PLAIN_ENUM = re.compile(r"\benum\b(?!\s+(?:class|struct)\b)")
_OWNER = re.compile(r"\b(\w+)\s*\$?\s*::\s*$")
_DECLARATOR = re.compile(r"\b(?:(\w+)\s*\$?\s*::\s*~?)?([A-Za-z_]\w*)\s*(\$?)\s*(@|[\[,=]|$)")
_KEYWORDS = {"alignas", "const", "decltype", "noexcept", "requires", "static_assert", "template"}
_KEYWORDS |= {"class", "enum", "struct", "union", "void", "int", "__asm__", "throw"}


class CppDeclaration(NamedTuple):
    """One thing that is declared at namespace scope."""

    namespace: tuple[str, ...]
    name: str
    """Empty for what code can use without naming it: an operator, a specialization, a member that
    is defined outside its class, or a using-directive."""
    kind: str = OTHER
    """`FORWARD` is a class with no body, and `USING` a using-declaration."""
    signature: str = ""
    """A function's parameters, a specialization's arguments, or what a using-declaration names."""
    extends: str = ""
    """The template that is specialized, or the class whose member is defined."""


def without_literals(text: str) -> str:
    """Return preprocessed text with `""` in place of each string or character, and no pragmas."""
    return _LITERAL_OR_PRAGMA.sub(lambda match: "\n" if match[0][0] == "\n" else '""', text)


def read_declarations(text: str) -> list[CppDeclaration]:
    """Return the declarations in one header's preprocessed text."""
    return [
        declaration
        for namespace, head, body in _split(_ATTRIBUTE.sub("", without_literals(text)))
        for declaration in _read_head(namespace, head, body)
    ]


def _split(code: str) -> Iterator[tuple[tuple[str, ...], str, str | None]]:
    """Yield each declaration's namespace, its text before any braces, and the text within them."""
    scopes: list[tuple[str, ...]] = [()]
    start = position = 0
    while end := _END_OF_HEAD.search(code, position):
        head, position = code[start : end.start()].strip(), end.end()
        if head.count("(") > head.count(")"):
            # These braces are in a default argument.
            continue
        if end[0] == "}":
            scopes = scopes[:-1] or scopes
        elif end[0] == ";":
            yield scopes[-1], head, None
        elif scope := _SCOPE.fullmatch(head):
            names = [] if scope[1] else IDENTIFIER.findall(scope[2] or "")
            scopes.append((*scopes[-1], *names))
        else:
            position = _after_block(code, position)
            yield scopes[-1], head, code[end.end() : position]
        start = position


def _after_block(code: str, position: int) -> int:
    """Return the position after the brace that closes the block which `position` is in."""
    depth = 1
    for brace in _BRACE.finditer(code, position):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(code)


def _read_head(namespace: tuple[str, ...], head: str, body: str | None) -> Iterator[CppDeclaration]:
    if alias := _NAMESPACE_ALIAS.match(head):
        yield CppDeclaration((*namespace, alias[1]), "")
    elif head.startswith("using namespace"):
        yield CppDeclaration(namespace, "")
    elif using := _USING.fullmatch(head):
        yield CppDeclaration(namespace, using[2], USING, using[1])
    elif operator := _declared_operator(head):
        owner = _OWNER.search(_collapse_brackets(head[: operator.start()]))
        signature = _without_template_parameters(head[operator.end() :], head)
        yield CppDeclaration(namespace, "", FUNCTION, signature, owner[1] if owner else "")
    elif head and not head.startswith("static_assert"):
        outline = _END_OF_DECLARATOR.split(_collapse_brackets(head), 1)[0].strip()
        names = _POINTER_NAME.findall(head) if head.startswith(("typedef", "extern")) else []
        if body and _PLAIN_ENUM.search(outline):
            names += re.findall(r"(?:^|,)\s*(\w+)", body)
        yield from (CppDeclaration(namespace, name) for name in names)
        kind = OTHER
        if _CLASS_HEAD.fullmatch(outline):
            kind = FORWARD if body is None else CLASS
        yield from _read_declarators(namespace, head, outline, kind)


def _declared_operator(head: str) -> re.Match[str] | None:
    """Return where a head has the word `operator` outside parentheses."""
    for word in _OPERATOR.finditer(head) if "operator" in head else ():
        if head.count("(", 0, word.start()) == head.count(")", 0, word.start()):
            return word
    return None


def _read_declarators(
    namespace: tuple[str, ...], head: str, outline: str, kind: str
) -> Iterator[CppDeclaration]:
    for owner, name, arguments, after in _DECLARATOR.findall(outline):
        if name in _KEYWORDS:
            continue
        if arguments:
            yield CppDeclaration(namespace, "", OTHER, _signature(head, name), name)
        elif owner:
            yield CppDeclaration(namespace, "", OTHER, "", owner)
        elif after == "@":
            yield CppDeclaration(namespace, name, FUNCTION, _signature(head, name))
        else:
            yield CppDeclaration(namespace, name, kind)
        if after in ("@", "="):
            return


def _signature(head: str, name: str) -> str:
    """Return what follows a name in a head, up to any base classes or return type."""
    after_name = head[max(head.find(name + "("), head.find(name + "<"), 0) :][len(name) :]
    return _without_template_parameters(_END_OF_DECLARATOR.split(after_name, 1)[0], head)


def _collapse_brackets(head: str) -> str:
    """Return a head with `@` in place of each `(...)`, and `$` in place of each `<...>`."""
    count = 1
    while count:
        head, count = _INNERMOST_BRACKETS.subn(lambda m: "@" if m[0][0] == "(" else "$", head)
    return head


def _without_template_parameters(signature: str, head: str) -> str:
    """Remove the names of a template's type parameters, which may equal those of real classes."""
    if not head.startswith("template"):
        return signature
    parameters = set(_TYPE_PARAMETER.findall(head))
    return IDENTIFIER.sub(lambda word: "_" if word[0] in parameters else word[0], signature)
