"""Follows the plain assignments and the `if`s at a module's top level, and nothing else."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from .expressions import Unknown, evaluate
from .syntax import REFLECTION

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Constants:
    """The values of a module's names. A name that anything else could bind is `Unknown`."""

    def __init__(self, tree: ast.Module, before: ast.stmt | None = None) -> None:
        """Take the values at the module's end, or those that the code in `before` sees."""
        self._values: dict[str, Any] = {"str": str, "map": map}
        self._star_import: Unknown | None = None
        self._reflection: Unknown | None = None
        self._volatile: dict[str, Unknown] = {}
        self._find_hidden_bindings(tree)

        end = tree.body.index(before) if before else len(tree.body)
        self._follow(tree.body[:end])
        # The code may be in a function, which can be called later and has names of its own.
        for statement in tree.body[end:]:
            self._forget(ast.walk(statement))

    def may_have(self, name: str) -> bool:
        """Return whether the module binds a name, or could."""
        return name in self._values or bool(self._doubt(name) or self._star_import)

    def value_of(self, name: str) -> Any:
        """Return a name's value, or an `Unknown`."""
        unbound = self._star_import or Unknown(f"no line sets {name}")
        return self._doubt(name) or self._values.get(name, unbound)

    def evaluate(self, node: ast.expr) -> Any:
        """Return an expression's value, or an `Unknown`."""
        return evaluate(node, self.value_of)

    def _doubt(self, name: str) -> Unknown | None:
        return self._reflection or self._volatile.get(name)

    def _find_hidden_bindings(self, tree: ast.Module) -> None:
        """Note what can bind a name at another time than when its line is reached."""
        for node in ast.walk(tree):
            if word := _reflection_in(node):
                self._reflection = _unknown(node, f"uses {word}")
            match node:
                case ast.Global(names):
                    self._volatile |= {name: _unknown(node, f"may set {name}") for name in names}
                case ast.NamedExpr(ast.Name(name)) | ast.Attribute(
                    _, name, ast.Store() | ast.Del()
                ):
                    self._volatile[name] = _unknown(node, f"may set {name}")

    def _follow(self, statements: list[ast.stmt]) -> None:
        pending = statements[::-1]
        while pending:
            match statement := pending.pop():
                case ast.Assign(targets, source):
                    self._assign(targets, self.evaluate(source))
                case ast.AnnAssign(target, _, ast.expr() as source):
                    self._assign([target], self.evaluate(source))
                case ast.If(test, body, otherwise) if _is_known(holds := self.evaluate(test)):
                    pending += reversed(body if holds else otherwise)
                case _:
                    self._forget(walk_scope(statement))

    def _assign(self, targets: list[ast.expr], value: Any) -> None:
        for target in targets:
            match target, value:
                case ast.Name(name), _:
                    self._values[name] = value
                case ast.Tuple(parts), tuple() if len(parts) == len(value):
                    for part, item in zip(parts, value, strict=True):
                        self._assign([part], item)
                case _:
                    self._forget(ast.walk(target))

    def _forget(self, nodes: Iterable[ast.AST]) -> None:
        """Make each name unknown that one of the nodes binds."""
        for node in nodes:
            name = bound_name(node)
            if name == "*":
                self._star_import = _unknown(node, "imports *")
                self._values.clear()
            elif name:
                self._values[name] = _unknown(node, f"may set {name}")


def bound_name(node: ast.AST) -> str | None:
    """Return the name that a node binds or deletes. It is `*` for an import of all names."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()) | ast.arg(name):
            return name
        case ast.alias(module, alias):
            return alias or module.partition(".")[0]
        case ast.MatchMapping():
            return node.rest
    # Definitions, `except … as`, the captures of `match`, and type parameters.
    named = getattr(node, "name", None)
    return named if isinstance(named, str) else None


def walk_scope(code: ast.AST) -> Iterator[ast.AST]:
    """Yield `code` and the nodes below it, without entering functions and classes."""
    pending = [code]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _reflection_in(node: ast.AST) -> str | None:
    """Return the word with which a node can reach the module's names without spelling them."""
    match node:
        case ast.Name(word) | ast.Attribute(_, word) if word in REFLECTION:
            return word
        case ast.alias("builtins") | ast.ImportFrom("builtins"):
            return "builtins"
        case ast.Attribute(_, "modules", ast.Load()):
            return "sys.modules"
        case ast.ImportFrom("sys", aliases) if any(a.name in ("modules", "*") for a in aliases):
            return "sys.modules"
    return None


def _is_known(value: Any) -> bool:
    return not isinstance(value, Unknown)


def _unknown(node: Any, what_it_does: str) -> Unknown:
    return Unknown(f"line {node.lineno} {what_it_does}")
