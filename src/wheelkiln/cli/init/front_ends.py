"""Writes the lines that `init` adds to noxfile.py and tasks.py, avoiding names in use there."""

import ast
import warnings
from typing import NamedTuple

from wheelkiln.cli.commands import SESSIONS, TASKS
from wheelkiln.errors import ConfigError

PREFIX = "kiln-"


class Addition(NamedTuple):
    """Text to append to a file, and those of wheelkiln's names that the file uses already."""

    text: str
    clashes: list[str]


def for_noxfile(source: bytes) -> Addition:
    """Return the lines that register the sessions. After a clash, they also get a prefix."""
    module = _parse(source, "noxfile.py")
    existing = {
        node.name
        for node in module.body
        if isinstance(node, ast.FunctionDef) and node.decorator_list
    }
    clashes = sorted((existing | _given_names(module)).intersection(SESSIONS))
    alias = "wheelkiln_sessions" if "sessions" in _top_level_names(module) else "sessions"
    imported = "sessions" if alias == "sessions" else f"sessions as {alias}"
    comment = "  # noqa: E402" if module.body else ""
    lines = [f"from wheelkiln import {imported}{comment}", "", f"{alias}.register()"]
    if clashes:
        lines.append(f'{alias}.register(prefix="{PREFIX}")')
    return Addition("\n".join(lines) + "\n", clashes)


def for_tasks(source: bytes) -> Addition:
    """Return the lines that import the missing tasks. One whose name is taken gets a prefix."""
    module = _parse(source, "tasks.py")
    if not module.body:
        return Addition("from wheelkiln.tasks import *\n", [])
    taken = _top_level_names(module) | _given_names(module)
    imported = {
        alias.name
        for node in ast.walk(module)
        if isinstance(node, ast.ImportFrom) and node.module == "wheelkiln.tasks"
        for alias in node.names
    }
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
    # With a collection of this name, invoke looks at nothing else in the file.
    for collection in sorted(taken & {"ns", "namespace"})[:1]:
        added = [*free, *map(_variable_for, clashes)]
        lines += ["", *(f"{collection}.add_task({name})" for name in added)]
    return Addition("\n".join(lines) + "\n" if names else "", clashes)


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
            return ast.parse(source)
    except (SyntaxError, ValueError) as error:
        raise ConfigError(f"{name} is not valid Python: {error}. Nothing was written.") from None


def _top_level_names(module: ast.Module) -> set[str]:
    names = set()
    for statement in module.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.alias):
                names.add(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
    return names
