"""Follows statements, and makes unknown what a statement that can't be followed could change."""

import ast
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .expressions import NOT_CONSTANT, ExpressionEvaluator
from .values import UNKNOWN, ImportedName, Scope, SourceFunction, SourceModule

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Returned(Exception):
    """A function has returned."""

    def __init__(self, value: Any) -> None:
        self.value = value


class LoopLeft(Exception):
    """A `break` was reached."""


class LoopContinued(Exception):
    """A `continue` was reached."""


def walk_scope(code: ast.AST) -> Iterator[ast.AST]:
    """Yield `code` and the nodes below it, without entering functions and classes."""
    pending = [code]
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, (*_DEFINITIONS, ast.Lambda)):
            pending += ast.iter_child_nodes(node)


class StatementEvaluator(ExpressionEvaluator):
    """Follows assignments, conditions, loops and the project's own functions."""

    def __init__(self) -> None:
        super().__init__()
        self._rebound: set[str] = set()
        """Names in a `global` or `nonlocal` statement, which any call could change."""

    def run_module(self, module: ast.Module, scope: Scope) -> None:
        """Follow a module's statements, and leave the names that they bind in `scope`."""
        for node in ast.walk(module):
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._rebound.update(node.names)
                scope.update(dict.fromkeys(node.names, UNKNOWN))
        for statement in module.body:
            with suppress(*NOT_CONSTANT, Returned, LoopLeft, LoopContinued):
                self._run([statement], scope)

    def call_function(
        self, function: SourceFunction, arguments: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Return the result of one of the project's functions, or raise one of `NOT_CONSTANT`."""
        self._step()
        signature = function.node.args
        names = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
        bound = function.defaults | dict(zip(names, arguments, strict=False)) | keywords
        if signature.vararg:
            bound[signature.vararg.arg] = tuple(arguments[len(names) :])
        if signature.kwarg:
            named = {*names, *(parameter.arg for parameter in signature.kwonlyargs)}
            bound[signature.kwarg.arg] = {k: bound.pop(k) for k in keywords if k not in named}
        scope = function.scope.new_child(bound)
        try:
            self._run(function.node.body, scope)
        except Returned as returned:
            return returned.value
        except NOT_CONSTANT:
            self.forget(ast.Module(function.node.body, []), scope)
            raise
        return None

    def forget(self, code: ast.AST, scope: Scope) -> None:
        self._mark_mentioned(code, scope)
        for node in walk_scope(code):
            match node:
                case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchAs(name=str(name)):
                    scope[name] = UNKNOWN
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                    scope[name] = UNKNOWN
                case ast.Attribute(ast.Name(name), _, ast.Store()) if isinstance(
                    scope.get(name), SourceModule
                ):
                    scope[name] = UNKNOWN
                case ast.alias(name, alias):
                    scope[alias or name.partition(".")[0]] = UNKNOWN
                case ast.Call(ast.Name("exec"), [_]):
                    self._mark_modified(list(scope.values()))
                    scope.update(dict.fromkeys(scope, UNKNOWN))

    def _run(self, statements: list[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            try:
                self._execute(statement, scope)
            except NOT_CONSTANT:
                self.forget(statement, scope)
                # If it may jump, it is unknown whether the statements after it run.
                if _may_jump(statement):
                    raise

    def _execute(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self.value(value, scope)
                for target in targets:
                    self._assign(target, result, scope)
            case ast.AnnAssign(target, _, value):
                if value:
                    self._assign(target, self.value(value, scope), scope)
            case ast.AugAssign(target, op, value):
                if isinstance(self._data(target, scope), list | dict):
                    raise ValueError("it is changed in place")
                self._assign(target, self._data(ast.BinOp(target, op, value), scope), scope)
            case ast.Expr(value):
                self.value(value, scope)
            case ast.FunctionDef(name, decorator_list=[]) if not _is_generator(statement):
                self._bind(name, self._define(statement, scope), scope)
            case _:
                self._control_flow(statement, scope)

    def _control_flow(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.If(test, body, otherwise):
                self._run(body if self._data(test, scope) else otherwise, scope)
            case ast.For():
                self._loop(statement, scope)
            case ast.With([ast.withitem(opened, ast.expr() as target)], body):
                # Only files are known, and a file hides no exception.
                self._assign(target, self._data(opened, scope), scope)
                self._run(body, scope)
            case ast.Return(value):
                raise Returned(value and self.value(value, scope))
            case ast.Raise():
                raise Returned(UNKNOWN)
            case ast.Break():
                raise LoopLeft
            case ast.Continue():
                raise LoopContinued
            case _:
                raise ValueError

    def _loop(self, loop: ast.For, scope: Scope) -> None:
        items = self._data(loop.iter, scope)
        for item in items:
            self._step()
            self._assign(loop.target, item, scope)
            try:
                self._run(loop.body, scope)
            except LoopLeft:
                return
            except LoopContinued:
                pass
            if items in self.modified:
                raise ValueError
        self._run(loop.orelse, scope)

    def _define(self, node: ast.FunctionDef, scope: Scope) -> SourceFunction:
        signature = node.args
        positional = reversed([*signature.posonlyargs, *signature.args])
        pairs = [
            *zip(positional, reversed(signature.defaults), strict=False),
            *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.value(value, scope) for name, value in pairs if value}
        return SourceFunction(node, scope, defaults)

    def _assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                self._bind(name, value, scope)
            case ast.Tuple(parts) | ast.List(parts) if isinstance(value, tuple | list):
                for part, item in zip(parts, value, strict=True):
                    self._assign(part, item, scope)
            case ast.Subscript(owner, key) if isinstance(table := self.value(owner, scope), dict):
                table[self._data(key, scope)] = value
            case _:
                raise ValueError

    def _bind(self, name: str, value: Any, scope: Scope) -> None:
        if name in self._rebound:
            self._mark_modified(value)
            value = UNKNOWN
        scope[name] = value

    def _mark_mentioned(self, code: ast.AST, scope: Scope) -> None:
        """Record that `code` may have changed each mutable object that it names."""
        pending = [code]
        while pending:
            match node := pending.pop():
                case ast.Subscript(ast.Name(name), ast.Constant(key), ast.Load()) if isinstance(
                    scope.get(name), dict
                ):
                    self._mark_modified(scope[name].get(key))
                case ast.Name(name):
                    self._mark_modified(scope.get(name))
                case _:
                    pending += ast.iter_child_nodes(node)

    def _mark_modified(self, value: Any) -> None:
        """Record that `value` may have changed, with all that can be reached through it."""
        pending, seen = [value], set()
        while pending:
            item = pending.pop()
            if id(item) in seen:
                continue
            seen.add(id(item))
            if isinstance(item, list | dict | io.StringIO | ImportedName):
                self.modified.add(item)
            if isinstance(item, tuple | list | dict):
                pending += item.values() if isinstance(item, dict) else item
            elif isinstance(item, SourceFunction):
                pending += [*item.defaults.values(), *map(item.scope.get, _free_names(item.node))]


def _free_names(function: ast.FunctionDef) -> set[str]:
    """Return the names that a function uses and doesn't assign."""
    used = {node.id for node in ast.walk(function) if isinstance(node, ast.Name)}
    nodes = walk_scope(ast.Module(function.body, []))
    return used - {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _may_jump(statement: ast.stmt) -> bool:
    """Return whether a statement may return, or leave the loop that is around it."""
    is_loop = isinstance(statement, ast.For | ast.While) and not statement.orelse
    jumps = (ast.Return,) if is_loop else (ast.Return, ast.Break, ast.Continue)
    return any(isinstance(node, jumps) for node in walk_scope(statement))


def _is_generator(function: ast.FunctionDef) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
