"""Finds the values of a Python module's constants without running the module."""

import ast
import operator
from collections.abc import Callable, Iterable
from typing import Any

_METHODS = {"join", "format", "strip", "lstrip", "rstrip", "replace", "split", "lower"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "str": str,
    "int": int,
    "len": len,
    "tuple": tuple,
    "list": list,
    "map": lambda *arguments: list(map(*arguments)),
    "filter": lambda *arguments: list(filter(*arguments)),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Gt: operator.gt,
    ast.Lt: operator.lt,
}
# What an expression raises when only running the module could tell its value.
_NOT_CONSTANT = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)

UNKNOWN = object()


def read_constants(source: str) -> dict[str, Any]:
    """A name that is set in a way that can't be followed is `UNKNOWN`, and never a guess.

    What is given to `setup()` has the names `setup(name)` and `setup(version)`.
    """
    module = ast.parse(source)
    names: dict[str, Any] = {"__name__": "module"}
    _run(module.body, names)
    for node in ast.walk(module):
        match node:
            case ast.Global(changed):
                names |= dict.fromkeys(changed, UNKNOWN)
            case ast.Call(ast.Name("setup") | ast.Attribute(attr="setup"), _, keywords):
                for keyword in (k for k in keywords if k.arg in ("name", "version")):
                    names[f"setup({keyword.arg})"] = _try(keyword.value, names)
    return names


def _run(statements: list[ast.stmt], names: dict[str, Any]) -> None:
    for statement in statements:
        match statement:
            case ast.Assign(targets, value):
                result = _try(value, names)
                for target in targets:
                    _assign(target, result, names)
            case ast.AnnAssign(target, _, value):
                if value:
                    _assign(target, _try(value, names), names)
            case ast.AugAssign(ast.Name(name) as target, op, value) if not _is_list(names, name):
                _assign(target, _try(ast.BinOp(target, op, value), names), names)
            case ast.If(test, body, otherwise) if (holds := _try(test, names)) is not UNKNOWN:
                _run(body if holds else otherwise, names)
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names[name] = UNKNOWN
            case _:
                _forget(statement, names)


def _assign(target: ast.expr, value: Any, names: dict[str, Any]) -> None:
    match target:
        case ast.Name(name):
            names[name] = value
        case ast.Tuple(parts) if isinstance(value, tuple | list) and len(parts) == len(value):
            for part, item in zip(parts, value, strict=True):
                _assign(part, item, names)
        case _:
            _forget(target, names)


def _forget(code: ast.AST, names: dict[str, Any]) -> None:
    for node in ast.walk(code):
        match node:
            case ast.Name(name) if _is_list(names, name):
                # Any code that names a list may change it in place, under all its names.
                names |= {other: UNKNOWN for other in names if names[other] is names[name]}
            case ast.Name(name, ast.Store() | ast.Del()):
                names[name] = UNKNOWN
            case ast.alias(name, alias):
                names[alias or name] = UNKNOWN


def _is_list(names: dict[str, Any], name: str) -> bool:
    return isinstance(names.get(name), list)


def _try(node: ast.expr, names: dict[str, Any]) -> Any:
    try:
        return _value(node, names)
    except _NOT_CONSTANT:
        _forget(node, names)
        return UNKNOWN


def _value(node: ast.expr, names: dict[str, Any]) -> Any:
    def of(part: ast.expr | None) -> Any:
        return part and _value(part, names)

    def each(parts: Iterable[ast.expr]) -> list[Any]:
        spread = (of(p.value) if isinstance(p, ast.Starred) else [of(p)] for p in parts)
        return [item for items in spread for item in items]

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if names.get(name) is not UNKNOWN:
            return names[name] if name in names else _FUNCTIONS[name]
        case ast.Tuple(parts):
            return tuple(each(parts))
        case ast.List(parts):
            return each(parts)
        case ast.JoinedStr(parts):
            return "".join(each(parts))
        case ast.FormattedValue(value, conversion, form) if conversion in (-1, ord("s")):
            return format(of(value), of(form) or "")
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return _OPERATORS[type(op)](of(left), of(right))
        case ast.UnaryOp(ast.Not(), operand):
            return not of(operand)
        case ast.UnaryOp(ast.USub(), operand):
            return -of(operand)
        case ast.BoolOp(op, [*first, last]):
            stops_at = isinstance(op, ast.Or)
            deciding = [value for value in map(of, first) if bool(value) == stops_at]
            return deciding[0] if deciding else of(last)
        case ast.IfExp(test, body, otherwise):
            return of(body if of(test) else otherwise)
        case ast.Subscript(value, index):
            return of(value)[of(index)]
        case ast.Slice(lower, upper, step):
            return slice(of(lower), of(upper), of(step))
        case ast.GeneratorExp(item, [loop]) | ast.ListComp(item, [loop]) if isinstance(
            loop.target, ast.Name
        ):
            scopes = [names | {loop.target.id: value} for value in of(loop.iter)]
            return [_value(item, s) for s in scopes if all(_value(t, s) for t in loop.ifs)]
        case ast.Call(ast.Attribute(text, method), arguments, keywords) if method in _METHODS:
            named = {str(keyword.arg): of(keyword.value) for keyword in keywords}
            return getattr(str, method)(of(text), *each(arguments), **named)
        case ast.Call(ast.Name() as function, arguments, []):
            return of(function)(*each(arguments))
    raise ValueError
