"""Writes the lines that `init` adds to noxfile.py and tasks.py, avoiding names in use there."""

import ast
import warnings
from pathlib import Path
from typing import NamedTuple

from wheelkiln.cli.commands import SESSIONS, TASKS
from wheelkiln.errors import ConfigError
from wheelkiln.repo.static_eval.statements import bound_name, walk_scope

PREFIX = "kiln-"
OTHER_MODULE = "_kiln"
"""Holds the tasks where `tasks` is taken. setuptools doesn't package a name that starts with _."""

_SOURCE_FOLDERS = ("", "src/", "python/")
_DEFINES_TASKS = {"task", "Task", "Collection", "*"}


class Addition(NamedTuple):
    """Text to append to a file, and those of wheelkiln's names that the file uses already."""

    text: str
    clashes: list[str]

    def name_of(self, name: str) -> str:
        """Return the name under which one of wheelkiln's sessions or tasks is registered."""
        return PREFIX + name if name in self.clashes else name


def for_noxfile(source: bytes) -> Addition:
    """Return the lines that register the sessions. After a clash, they also get a prefix."""
    module = _parse(source, "noxfile.py")
    existing = {
        node.name
        for node in ast.walk(module)
        if isinstance(node, ast.FunctionDef) and node.decorator_list
    }
    clashes = sorted((existing | _given_names(module)).intersection(SESSIONS))
    if any(package == "wheelkiln" for package, _ in _imports(module)):
        return Addition("", clashes)

    alias = "wheelkiln_sessions" if "sessions" in _top_level_names(module) else "sessions"
    imported = "sessions" if alias == "sessions" else f"sessions as {alias}"
    comment = "  # noqa: E402" if module.body else ""
    lines = [f"from wheelkiln import {imported}{comment}", "", f"{alias}.register()"]
    if clashes:
        lines.append(f'{alias}.register(prefix="{PREFIX}")')
    return Addition("\n".join(lines) + "\n", clashes)


def tasks_file(root: Path) -> str:
    """Return the file that invoke loads, or else the one to create."""
    is_package = (root / "tasks/__init__.py").exists() and not (root / "tasks.py").exists()
    return "tasks/__init__.py" if is_package else "tasks.py"


def why_no_place_for_tasks(root: Path, name: str) -> str | None:
    """Return why writing tasks into a file could break the user's code, or None."""
    if not (root / name).exists():
        stem = name.removesuffix(".py")
        for other in (folder + stem + end for folder in _SOURCE_FOLDERS for end in ("/", ".py")):
            if (root / other).exists():
                return f"{other} is left alone, and a {name} would hide it from imports"
        return None

    source = (root / name).read_bytes()
    not_invokes = f"{name} is not invoke's, and is left alone"
    if not source.strip():
        return not_invokes if name.endswith("__init__.py") else None
    if b"invoke" not in source and b"wheelkiln" not in source:
        return not_invokes

    module = _parse(source, name)
    imports = _imports(module)
    if any(package == "wheelkiln" for package, _ in imports):
        return None
    used = {imported for package, imported in imports if package == "invoke"}
    if "" in used:
        used |= {node.attr for node in ast.walk(module) if isinstance(node, ast.Attribute)}
    if used.isdisjoint(_DEFINES_TASKS):
        return not_invokes
    if any(imported == "*" and package != "invoke" for package, imported in imports):
        return f"{name} is left alone, since our tasks might replace some that it imports with *"
    return None


def for_tasks(source: bytes, name: str, *, adds_missing: bool) -> Addition:
    """Return the lines that import the tasks. One whose name is taken gets a prefix.

    A file that imports wheelkiln already gets the tasks that it lacks only with `adds_missing`.
    """
    module = _parse(source, name)
    if not module.body:
        return Addition("from wheelkiln.tasks import *\n", [])
    taken = _top_level_names(module) | _given_names(module)
    imported = {
        alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom) and node.module == "wheelkiln.tasks"
        for alias in node.names
    }
    has_ours = any(package == "wheelkiln" for package, _ in _imports(module))
    if has_ours and not (imported and adds_missing):
        return Addition("", [])

    missing = [] if "*" in imported else sorted(set(TASKS) - imported)
    free = [name for name in missing if name not in taken]
    clashes = [name for name in missing if name in taken and _variable_for(name) not in taken]
    names = sorted([*free, "renamed_task"] if clashes else free)
    lines = [f"from wheelkiln.tasks import {', '.join(names)}  # noqa: E402, F401"] if names else []
    if clashes:
        lines += [
            "",
            *(f'{_variable_for(n)} = renamed_task("{n}", "{PREFIX}{n}")' for n in clashes),
        ]
    if collection := _root_collection(module):
        added = [*free, *map(_variable_for, clashes)]
        lines += ["", *(f"{collection}.add_task({name})" for name in added)]
    return Addition("\n".join(lines) + "\n" if names else "", clashes)


def _root_collection(module: ast.Module) -> str | None:
    """Return `ns` or `namespace` if it is a `Collection`. invoke then looks at nothing else."""
    candidates = set()
    for node in ast.walk(module):
        match node:
            case ast.Attribute(ast.Name(name), "add_task" | "add_collection" | "configure"):
                candidates.add(name)
            case ast.Assign(targets, value) if "Collection" in ast.unparse(value):
                candidates.update(map(ast.unparse, targets))
            case ast.AnnAssign(target) if "Collection" in ast.unparse(node):
                candidates.add(ast.unparse(target))
            case ast.ImportFrom(_, aliases):
                candidates.update(alias.asname or alias.name for alias in aliases)
    found = candidates & _top_level_names(module)
    return next((name for name in ("ns", "namespace") if name in found), None)


def _imports(module: ast.Module) -> set[tuple[str, str]]:
    """Return the top package of each import, with the name that a `from` takes out of it."""
    found = set()
    for node in ast.walk(module):
        match node:
            case ast.Import(aliases):
                found |= {(alias.name.partition(".")[0], "") for alias in aliases}
            case ast.ImportFrom(source, aliases, level):
                package = "." if level else str(source).partition(".")[0]
                found |= {(package, alias.name) for alias in aliases}
    return found


def _variable_for(task: str) -> str:
    return f"{PREFIX}{task}".replace("-", "_")


def _given_names(module: ast.Module) -> set[str]:
    """Return the names that `name=` and `aliases=` give to sessions or tasks."""
    names = set()
    for node in ast.walk(module):
        match node:
            case ast.keyword("name", ast.Constant(str(name))):
                names.add(name)
            case ast.keyword("aliases", ast.List(items) | ast.Tuple(items)):
                names |= {str(item.value) for item in items if isinstance(item, ast.Constant)}
    return names


def _parse(source: bytes, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source, name)
    except (SyntaxError, ValueError) as error:
        raise ConfigError(f"{name} is not valid Python: {error}. Nothing was written.") from None


def _top_level_names(module: ast.Module) -> set[str]:
    return set(filter(None, map(bound_name, walk_scope(module))))
