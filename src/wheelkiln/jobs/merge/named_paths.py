"""Finds the paths that a wheel's Python code builds from `__file__` or `__path__`."""

import ast
import os
import warnings
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

SITE = PurePosixPath("/prefix/lib/python/site-packages")
"""Where the wheel is taken to be installed."""
_UNKNOWN = "*"
_JOINING = {"join", "joinpath", "Path", "PurePath", "glob"}
_JOINING |= {"abspath", "absolute", "fspath", "normpath", "realpath", "resolve", "str"}


def named_paths(folder: Path, modules: Iterable[str]) -> dict[str, set[PurePosixPath]]:
    """Return the paths that each module names. A part that can't be read is `*`."""
    found = {}
    # Modules import such constants from each other, most often from an `__init__.py`.
    constants: dict[str, str] = {}
    for module in sorted(modules, key=lambda module: not module.endswith("__init__.py")):
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse((folder / module).read_bytes())
            imports = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
            aliases = [alias for node in imports for alias in node.names]
            names = {a.asname or a.name: constants.get(a.name, _UNKNOWN) for a in aliases}
            names |= {"__file__": str(SITE / module), "__path__": str((SITE / module).parent)}
            texts = _values(tree, names)
        except (SyntaxError, ValueError, RecursionError):
            continue
        constants |= {name: text for name, text in names.items() if text.startswith("/")}
        paths = {PurePosixPath(os.path.normpath(text)) for text in texts}
        found[module] = {path for path in paths if path.is_relative_to(SITE.parents[2])}
    return found


def _values(node: ast.AST, names: dict[str, str]) -> list[str]:
    """Return the values of all expressions below a node, and note what is assigned in `names`."""
    values = [text for child in ast.iter_child_nodes(node) for text in _values(child, names)]
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
            names[name] = _value(value, names)
        case ast.arg(name):
            names[name] = _UNKNOWN
        case ast.expr() if (text := _value(node, names)).startswith("/"):
            values.append(text)
    return values


def _value(node: ast.AST | None, names: dict[str, str]) -> str:
    """Return the text or the path that an expression gives."""

    def of(*parts: ast.AST) -> list[str]:
        return [_value(part, names) for part in parts]

    match node:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name) | ast.Subscript(ast.Name("__path__" as name)):
            return names.get(name, _UNKNOWN)
        case ast.Attribute(_, "pardir"):
            return os.pardir
        case ast.Attribute(path, "parent") | ast.Call(
            ast.Name("dirname") | ast.Attribute(_, "dirname"), [path]
        ):
            return os.path.join(*of(path), os.pardir)
        case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(index))):
            return os.path.join(*of(path), *[os.pardir] * (index + 1))
        case ast.BinOp(left, ast.Div(), right):
            return os.path.join(*of(left, right))
        case ast.BinOp(left, ast.Add(), right):
            return "".join(of(left, right))
        case ast.JoinedStr(parts):
            return "".join(of(*parts))
        case ast.FormattedValue(path):
            return _value(path, names)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name) as called, parts) if name in _JOINING:
            # The object of a method is a path, unless it is a module such as `os.path`.
            owner = _value(getattr(called, "value", None), names)
            return os.path.join(owner if owner.startswith("/") else "", *of(*parts))
    return _UNKNOWN
