"""Evaluates a project's Python files, following their imports, calls and reading of files."""

import ast
import sys
from pathlib import Path, PurePosixPath
from typing import Any

from wheelkiln.repo.snapshot import Snapshot
from wheelkiln.system.files import decode_text

from .expressions import NOT_CONSTANT
from .library import CONSTANTS, SafeLibrary
from .statements import StatementEvaluator, walk_scope
from .syntax import parse_python
from .values import UNKNOWN, ImportedName, LibraryName, Scope, SourceFunction, SourceModule


def module_file(files: Snapshot, stem: Path) -> Path | None:
    """Return the file of the package or module at `stem`, a path without `.py`."""
    return next(filter(files.is_source, (stem / "__init__.py", Path(f"{stem}.py"))), None)


class Interpreter(StatementEvaluator):
    """Evaluates files as if Python ran in `cwd`, with `search_path` as its `sys.path`."""

    def __init__(self, files: Snapshot, cwd: Path, search_path: list[Path]) -> None:
        super().__init__()
        self._files = files
        self._search_path = list(search_path)
        self._library = SafeLibrary(files, cwd, self._search_path)
        self._modules: dict[Path, Scope] = {}
        self.setup_calls: list[dict[str, Any]] = []
        """The keywords of each `setup()` call that may run. `**` stands for unknown keywords."""

    def run_file(self, file: Path, name: str = "module") -> Scope:
        """Return the names that a file binds, or raise `SyntaxError`. `name` is its `__name__`."""
        if file not in self._modules:
            module = parse_python(decode_text(self._files.read(file) or b""))
            self._modules[file] = Scope(
                {"__name__": name, "__file__": str(file), "__doc__": UNKNOWN}
            )
            self.run_module(module, self._modules[file])
        return self._modules[file]

    def result_of(self, expression: str, scope: Scope) -> Any:
        """Return an expression's value if all of it is known, and otherwise `UNKNOWN`."""
        try:
            return self._data(ast.parse(expression, mode="eval").body, scope)
        except NOT_CONSTANT:
            return UNKNOWN

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case LibraryName(module):
                return CONSTANTS.get(f"{module}.{name}", LibraryName(f"{module}.{name}"))
            case SourceModule():
                return self._module_attribute(owner, name)
            case PurePosixPath() if name in ("parent", "name"):
                return getattr(owner, name)
            case PurePosixPath() if name == "parents":
                return tuple(owner.parents)
        raise AttributeError(name)

    def forget(self, code: ast.AST, scope: Scope) -> None:
        super().forget(code, scope)
        for node in walk_scope(code):
            if isinstance(node, ast.Call) and _is_setup(node, scope):
                self._record_setup(node, scope)

    def find_setup_calls(self, module: ast.Module, scope: Scope) -> None:
        """Record the `setup()` calls in all functions, taking their own variables as unknown."""
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef):
                parameters = {a.arg: UNKNOWN for a in ast.walk(node) if isinstance(a, ast.arg)}
                self.forget(ast.Module(node.body, []), scope.new_child(parameters))

    def _execute(self, statement: ast.stmt, scope: Scope) -> None:
        match statement:
            case ast.Import(aliases):
                for alias in aliases:
                    name = alias.name if alias.asname else alias.name.partition(".")[0]
                    self._bind(alias.asname or name, self._find_module(name, 0, scope), scope)
            case ast.ImportFrom(source, aliases, level):
                module = self._find_module(source or "", level, scope)
                for alias in aliases:
                    self._bind(alias.asname or alias.name, ImportedName(module, alias.name), scope)
            case _:
                super()._execute(statement, scope)

    def _find_module(self, name: str, level: int, scope: Scope) -> SourceModule | LibraryName:
        """Return the module that an import names. `level` is the number of leading dots."""
        parts = name.split(".")
        if level:
            return SourceModule(Path(scope["__file__"]).parents[level - 1].joinpath(*parts))
        if parts[0] not in sys.stdlib_module_names:
            for folder in self._search_path:
                if module_file(self._files, folder / parts[0]):
                    return SourceModule(folder.joinpath(*parts))
        return LibraryName(name)

    def _module_attribute(self, module: SourceModule, name: str) -> Any:
        file = module_file(self._files, module.stem)
        itself = ImportedName(module, name)
        value = self.run_file(file).get(name, itself) if file else itself
        # A name that a package lacks, or gets by `from . import name`, is a submodule.
        if value == itself:
            return SourceModule(module.stem / name)
        return (
            self.attribute(value.module, value.name) if isinstance(value, ImportedName) else value
        )

    def _call_expression(self, node: ast.Call, scope: Scope) -> Any:
        if _is_setup(node, scope):
            self._record_setup(node, scope)
            return None
        if isinstance(node.func, ast.Attribute):
            function = self._method(self._evaluate(node.func.value, scope), node.func.attr)
        else:
            function = self._evaluate(node.func, scope)
        arguments = self._items(node.args, scope)
        keywords = self._entries(((k.arg, k.value) for k in node.keywords), scope)
        return self._call(function, arguments, keywords, scope)

    def _method(self, owner: Any, name: str) -> Any:
        if isinstance(owner, LibraryName | SourceModule):
            return self.attribute(owner, name)
        if isinstance(owner, dict) and name == "get":
            return owner.get
        return self._library.method(owner, name)

    def _call(
        self, function: Any, arguments: list[Any], keywords: dict[str, Any], scope: Scope
    ) -> Any:
        match function, arguments:
            case SourceFunction(), _:
                return self.call_function(function, arguments, keywords)
            case LibraryName("dict"), []:
                return keywords
            case LibraryName("locals"), []:
                return dict(scope.maps[0])
            case LibraryName("map"), [mapped, items]:
                return [self._call(mapped, [x], {}, scope) for x in self._require_data(items)]
            case LibraryName("exec"), [str(source), *namespaces] if not keywords:
                self._step()
                inner = Scope(*reversed(namespaces)) if namespaces else scope
                self.run_module(parse_python(source), inner)
                return None
            case LibraryName("runpy.run_path"), [path]:
                return dict(self.run_file(self._library.source_file(path)))
            case LibraryName(name), _:
                function = self._library.function(name)
        return function(*self._require_data(arguments), **self._require_data(keywords))

    def _record_setup(self, node: ast.Call, scope: Scope) -> None:
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value, scope)
            if keyword.arg:
                keywords[keyword.arg] = value
            else:
                keywords |= value if isinstance(value, dict) else {"**": UNKNOWN}
        self.setup_calls.append(keywords)


def _is_setup(call: ast.Call, scope: Scope) -> bool:
    """Return whether this calls setuptools' `setup`, or another package's wrapper of it."""
    match call.func:
        case ast.Name("setup"):
            return not isinstance(scope.get("setup"), SourceFunction)
        case ast.Attribute(attr="setup"):
            return True
    return False
