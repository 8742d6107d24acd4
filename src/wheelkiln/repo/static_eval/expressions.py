"""Evaluates expressions. `Interpreter` adds statements, calls and imports."""

import ast
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sized
from typing import Any

from .values import MAX_SIZE, UNKNOWN, ImportedName, LibraryName, ModifiedObjects, Scope

NOT_CONSTANT = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError),
    *(SyntaxError, re.error, RecursionError, MemoryError),
)
"""What evaluation raises when only running the code could tell a value."""

_MAX_STEPS = 10_000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mod: operator.mod,
    ast.Div: operator.truediv,
    ast.BitOr: operator.or_,
    ast.Not: operator.not_,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class ExpressionEvaluator(ABC):
    """Computes the value of an expression in a scope."""

    def __init__(self) -> None:
        self.modified = ModifiedObjects()
        self._steps = 0

    @abstractmethod
    def attribute(self, owner: Any, name: str) -> Any:
        """Return `owner.name`."""

    @abstractmethod
    def forget(self, code: ast.AST, scope: Scope) -> None:
        """Make unknown whatever `code` could change, since it can't be followed."""

    @abstractmethod
    def _call_expression(self, node: ast.Call, scope: Scope) -> Any:
        """Return the result of a call."""

    @abstractmethod
    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        """Bind the target of an assignment or a loop."""

    def value(self, node: ast.expr, scope: Scope) -> Any:
        """Return an expression's value, or `UNKNOWN`. A container may hold unknown items."""
        try:
            return self._evaluate(node, scope)
        except NOT_CONSTANT:
            self.forget(node, scope)
            return UNKNOWN

    def _evaluate(self, node: ast.expr, scope: Scope) -> Any:
        """Return an expression's value, or raise one of `NOT_CONSTANT`."""
        result = self._compute(node, scope)
        if isinstance(result, ImportedName):
            imported, result = result, self.attribute(result.module, result.name)
            if imported in self.modified and isinstance(result, list | dict):
                raise ValueError
        is_too_large = isinstance(result, Sized) and len(result) > MAX_SIZE
        if result is UNKNOWN or result in self.modified or is_too_large:
            raise ValueError
        return result

    def _data(self, node: ast.expr | None, scope: Scope) -> Any:
        """Return an expression's value if all of it is known. A missing expression is None."""
        return node and self._require_data(self._evaluate(node, scope))

    def _require_data(self, value: Any) -> Any:
        if not self.modified.is_data(value):
            raise ValueError
        return value

    def _step(self) -> None:
        """Count a call or a turn of a loop, so that evaluation always ends."""
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise ValueError

    def _compute(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return scope[name] if name in scope else LibraryName(name)
            case ast.Attribute(owner, name):
                return self.attribute(self._evaluate(owner, scope), name)
            case ast.Call():
                return self._call_expression(node, scope)
            case ast.Tuple(parts):
                return tuple(self._items(parts, scope))
            case ast.List(parts):
                return self._items(parts, scope)
            case ast.Dict(keys, values):
                return self._entries(zip(keys, values, strict=True), scope)
            case ast.Subscript(owner, index):
                return self._evaluate(owner, scope)[self._data(index, scope)]
            case ast.GeneratorExp(item, [loop]) | ast.ListComp(item, [loop]):
                return self._comprehension(item, loop, scope)
            case ast.IfExp(test, body, otherwise):
                return self._evaluate(body if self._data(test, scope) else otherwise, scope)
        return self._operation(node, lambda part: self._data(part, scope))

    def _operation(self, node: ast.expr, data: Callable[[ast.expr | None], Any]) -> Any:
        """Return the result of an operator or an f-string, whose operands must all be known."""
        match node:
            case ast.JoinedStr(parts):
                return "".join(map(data, parts))
            case ast.FormattedValue(value, conversion, form) if conversion in (-1, ord("s")):
                return format(data(value), data(form) or "")
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return _OPERATORS[type(op)](data(left), data(right))
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](data(operand))
            case ast.Slice(lower, upper, step):
                return slice(data(lower), data(upper), data(step))
            case ast.BoolOp(op, [*first, last]):
                for result in map(data, first):
                    if bool(result) == isinstance(op, ast.Or):
                        return result
                return data(last)
        raise ValueError

    def _items(self, parts: list[ast.expr], scope: Scope) -> list[Any]:
        """Return the items of a list, a tuple or a call's arguments, with `*` spread out."""
        items = []
        for part in parts:
            if isinstance(part, ast.Starred):
                items += self._data(part.value, scope)
            else:
                items.append(self.value(part, scope))
        return items

    def _entries(
        self, pairs: Iterable[tuple[ast.expr | str | None, ast.expr]], scope: Scope
    ) -> dict[Any, Any]:
        """Return the entries of a dict or a call's keywords. A key of None stands for `**`."""
        entries: dict[Any, Any] = {}
        for key, node in pairs:
            if key is None:
                entries |= self._evaluate(node, scope)
            else:
                name = key if isinstance(key, str) else self._data(key, scope)
                entries[name] = self.value(node, scope)
        return entries

    def _comprehension(self, item: ast.expr, loop: ast.comprehension, scope: Scope) -> list[Any]:
        results, inner = [], scope.new_child()
        for value in self._data(loop.iter, scope):
            self._step()
            self._assign(loop.target, value, inner)
            if all(self._data(test, inner) for test in loop.ifs):
                results.append(self._evaluate(item, inner))
        return results
