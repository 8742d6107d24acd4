"""Computes the few kinds of expression from which version files put a version together.

Every value is a scalar or a flat tuple, and is short. So nothing can change one in place, and no
expression takes much time or memory.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_MAX_LENGTH = 200
# A field with a width could ask for gigabytes, and one with a dot reaches attributes.
_PLAIN_BRACES = re.compile(r"(?:[^{}]|\{\w*\})*")
_PLAIN_PERCENTS = re.compile(r"(?:[^%]|%[sdi])*")

Lookup = Callable[[str], Any]


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would tell."""

    reason: str


class _NotFollowed(Exception):
    """A part of an expression is unknown. The message gives the reason."""


def evaluate(node: ast.expr, lookup: Lookup) -> Any:
    """Return an expression's value, or an `Unknown`. `lookup` does the same for a name."""
    try:
        return _Evaluator(lookup).value(node)
    except _NotFollowed as reason:
        return Unknown(str(reason))
    except (TypeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
        return Unknown(f"line {node.lineno} can't be computed ({error})")


def fill_braces(template: str, /, *values: Any, **named: Any) -> str:
    """Return what `str.format` does, or raise `ValueError` for a field that is not plain."""
    if len(template) > _MAX_LENGTH or not _PLAIN_BRACES.fullmatch(template):
        raise ValueError("only short templates with fields like {} or {name} are read")
    return template.format(*values, **named)


class _Evaluator:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup

    def value(self, node: ast.expr) -> Any:
        value = self._compute(node)
        if isinstance(value, Unknown):
            raise _NotFollowed(value.reason)
        if isinstance(value, str | bytes | tuple) and len(value) > _MAX_LENGTH:
            raise ValueError("a value is too long")
        if isinstance(value, int) and value.bit_length() > _MAX_LENGTH:
            raise ValueError("a number is too long")
        return value

    def _scalar(self, node: ast.expr) -> Any:
        value = self.value(node)
        if not isinstance(value, str | int | None):
            raise TypeError("a part is neither text nor a whole number")
        return value

    def _compute(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._lookup(name)
            case ast.Tuple(items):
                return tuple(map(self._scalar, items))
            case ast.Subscript(whole, ast.Slice(lower, upper, None)):
                return self.value(whole)[lower and self.value(lower) : upper and self.value(upper)]
            case ast.Subscript(whole, index):
                return self.value(whole)[self.value(index)]

            case ast.JoinedStr(parts):
                return "".join(map(self.value, parts))
            case ast.FormattedValue(field, -1, None):
                return str(self._scalar(field))
            case ast.Call(ast.Name("str"), [argument], []) if self._lookup("str") is str:
                return str(self._scalar(argument))
            case ast.Call(ast.Attribute(separator, "join"), [items], []):
                return str.join(self.value(separator), self._items(items))
            case ast.Call(ast.Attribute(template, "format"), arguments, keywords):
                named: dict[Any, Any] = {k.arg: self._scalar(k.value) for k in keywords}
                return fill_braces(self._scalar(template), *self._arguments(arguments), **named)
            case ast.BinOp(ast.Constant(str(text)) as left, ast.Mod(), right):
                if _PLAIN_PERCENTS.fullmatch(self.value(left)):
                    return text % self.value(right)
            case ast.BinOp(left, ast.Add(), right):
                return str.__add__(self.value(left), self.value(right))

            case ast.IfExp(test, if_true, if_false):
                return self.value(if_true if self.value(test) else if_false)
            case ast.UnaryOp(ast.Not(), operand):
                return not self.value(operand)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as operator], [right]):
                return (self.value(left) == self.value(right)) == isinstance(operator, ast.Eq)
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
                return (self.value(left) is None) == isinstance(operator, ast.Is)
        return Unknown(f"line {node.lineno} has more than literals, tuples, join and plain formats")

    def _arguments(self, nodes: list[ast.expr]) -> Any:
        match nodes:
            case [ast.Starred(items)]:
                return self._items(items)
        return map(self._scalar, nodes)

    def _items(self, node: ast.expr) -> Any:
        """Return the items of a sequence that is used at once, and so may be a list or a `map`."""
        match node:
            case ast.List(items):
                return self.value(ast.copy_location(ast.Tuple(items), node))
            case ast.Call(ast.Name("map"), [ast.Name("str"), items], []):
                if self._lookup("map") is map and self._lookup("str") is str:
                    return map(str, self._items(items))
            case ast.GeneratorExp(item, [loop]) | ast.ListComp(item, [loop]):
                match item, loop:
                    case (
                        ast.Call(ast.Name("str"), [ast.Name(used)], []),
                        ast.comprehension(ast.Name(bound), items, [], 0),
                    ) if used == bound != "str" and self._lookup("str") is str:
                        return map(str, self._items(items))
        return self.value(node)
