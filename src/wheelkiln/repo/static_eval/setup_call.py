"""Reads the keywords that a setup.py passes to `setup()`."""

import ast
from typing import Any

from .expressions import Unknown
from .statements import Constants, bound_name


class SetupCall:
    """The calls of `setup()` in a module. An empty module passes no keyword."""

    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self.calls = [node for node in self._nodes if _is_setup_call(node)]
        first = next((s for s in tree.body if any(map(_is_setup_call, ast.walk(s)))), None)
        self._constants = Constants(tree, before=first)

        uses = sum(map(_names_setup, self._nodes))
        self._is_wrapped = uses > len(self.calls) or any(map(_rebinds_setup, self._nodes))
        self.may_pass_more = bool(
            self._is_wrapped or self.arguments(None) or (tree.body and not self.calls)
        )
        """Whether keywords could reach setuptools that no call spells out, as through `**`."""

    def arguments(self, name: str | None) -> list[ast.expr]:
        """Return the expressions that the calls pass for a keyword, or with `**` for None."""
        keywords = (k for call in self.calls for k in ast.iter_child_nodes(call))
        return [k.value for k in keywords if isinstance(k, ast.keyword) and k.arg == name]

    def keyword(self, name: str) -> Any:
        """Return a keyword's value, or None if it is not passed. It or its items may be unknown."""
        values = [self._data(node) for node in self.arguments(name)]
        if not values and not (self.may_pass_more and self.mentions(name)):
            return None
        if not values or self._is_wrapped:
            return Unknown(f"{name} is not passed straight to setup()")
        if values != values[:1] * len(self.calls):
            return Unknown("setup() is called more than once")
        return values[0]

    def mentions(self, name: str) -> bool:
        """Return whether `name` is a keyword of any call, or a string anywhere."""
        for node in self._nodes:
            match node:
                case ast.keyword(word) | ast.Constant(word) if word == name:
                    return True
        return False

    def module_called_for(self, name: str) -> str:
        """Return `module`, if the keyword's value is just a call of a function from `module`."""
        match self.arguments(name):
            case [ast.Call(ast.Attribute(ast.Name(module)))]:
                return module
            case [ast.Call(ast.Name(function))]:
                for node in self._nodes:
                    if isinstance(node, ast.ImportFrom) and function in map(bound_name, node.names):
                        return node.module or ""
        return ""

    def _data(self, node: ast.expr) -> Any:
        """Return an argument's value. A list or a dict that is written in the call counts too."""
        match node:
            case ast.List(items):
                return list(map(self._data, items))
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                names = [self._data(key) for key in keys if key]
                return dict(zip(names, map(self._data, values), strict=True))
        return self._constants.evaluate(node)


def _is_setup_call(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and _names_setup(node.func)


def _names_setup(node: ast.AST) -> bool:
    match node:
        case ast.Name("setup") | ast.Attribute(_, "setup"):
            return True
    return False


def _rebinds_setup(node: ast.AST) -> bool:
    """Return whether a node defines a `setup` of its own, or imports one under another name."""
    if isinstance(node, ast.alias):
        return bool(node.asname) and "setup" in (node.name, node.asname)
    return bound_name(node) == "setup"
