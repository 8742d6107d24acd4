"""Finds the packages that a setup.py can't run without."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import packages_distributions
from pathlib import Path

from wheelkiln.config.decode import parse_toml
from wheelkiln.repo.backends.base import PackageFolder, UnreadableVersion


def build_requirements(package: PackageFolder, files: list[str]) -> list[str]:
    """Return `build-system.requires`: setuptools, and whatever setup.py always imports."""
    table = Path(__file__).with_name("distributions.toml")
    known: dict[str, str] = parse_toml(table.read_bytes(), table)
    installed = packages_distributions()
    requirements = set()
    for module in _outside_imports(package, files):
        top, top_two = module.partition(".")[0], ".".join(module.split(".")[:2])
        providers = set(installed.get(top, []))
        usual = providers.pop() if len(providers) == 1 else top
        requirements.add(known.get(top_two) or known.get(top) or usual)
    first = next((r for r in requirements if r.startswith("setuptools<")), "setuptools")
    return [first, "wheel", *sorted(requirements - {first, "setuptools", "wheel"})]


def _outside_imports(package: PackageFolder, files: list[str]) -> Iterator[str]:
    """Yield what setup.py imports from other packages, itself or through the project's modules."""
    modules = _own_modules(package, files)
    own_names = {name.partition(".")[0] for name in modules}
    pending, seen = [("setup.py", "")], {"setup.py"}
    while pending:
        file, parent = pending.pop()
        with suppress(UnreadableVersion):
            for name in _imports(package.syntax_tree(package.folder / file), parent):
                parts = name.split(".")
                if parts[0] in sys.stdlib_module_names:
                    continue
                if parts[0] not in own_names:
                    yield name
                # Importing `a.b` runs `a` first.
                for length in range(1, len(parts) + 1):
                    own = modules.get(".".join(parts[:length]))
                    if own and own not in seen:
                        seen.add(own)
                        depth = length if own.endswith("__init__.py") else length - 1
                        pending.append((own, ".".join(parts[:depth])))


def _own_modules(package: PackageFolder, files: list[str]) -> dict[str, str]:
    """Return the project's files that setup.py can import, by their modules' names."""
    tops = {""}
    with suppress(UnreadableVersion):
        tree = package.syntax_tree(package.folder / "setup.py")
        if "sys.path" in ast.unparse(tree):
            texts = [str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant)]
            tops.update(f"{text.strip('./')}/" for text in texts)
    modules = {}
    for file in (file for file in files if file.endswith(".py")):
        for top in filter(file.startswith, sorted(tops)):
            stem = file.removeprefix(top).removesuffix(".py").removesuffix("/__init__")
            modules[stem.replace("/", ".")] = file
    return modules


def _imports(module: ast.Module, parent: str) -> Iterator[str]:
    """Yield the dotted names that a module in the package `parent` imports whenever it runs."""
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    pending = list(module.body)
    while pending:
        match statement := pending.pop():
            case ast.Import(aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(source, aliases, level):
                above = parent.split(".")[: parent.count(".") + 2 - level] if level else []
                if prefix := ".".join(filter(None, [*above, source])):
                    yield from (f"{prefix}.{alias.name}" for alias in aliases)
            case ast.If(ast.Compare(ast.Name("__name__")), body) if not parent:
                pending += body
            case ast.With(_, body):
                pending += body
            case ast.Try(body, handlers) if all(map(_gives_up, handlers)):
                pending += body
            case ast.Expr() | ast.Assign() | ast.AnnAssign() | ast.Return():
                for node in ast.walk(statement):
                    match node:
                        case ast.Call(ast.Name(name)) if name in functions:
                            pending += functions.pop(name).body


def _gives_up(handler: ast.ExceptHandler) -> bool:
    """Return whether an `except` block ends the program, so that the import is not optional."""
    last = handler.body[-1]
    return isinstance(last, ast.Raise) or ast.unparse(last).startswith(("sys.exit(", "exit("))
