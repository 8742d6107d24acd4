"""Makes a wheel's packages find NVIDIA's libraries in any folder of `sys.path`."""

import ast
import codecs
import shutil
from collections.abc import Sequence
from pathlib import Path

_LOADER = Path(__file__).with_name("scripts") / "_cuda_libraries.py"


def add_preload(contents: Path, libraries: Sequence[str]) -> None:
    """Have each top-level package first load these libraries, named from site-packages."""
    for module in contents.glob("*/__init__.py"):
        source, package = module.read_bytes().removeprefix(codecs.BOM_UTF8), module.parent.name
        position = _first_line_of_code(source)
        if position is None or not any(module.parent.rglob("*.so*")):
            continue

        shutil.copyfile(_LOADER, module.with_name(_LOADER.name))
        loader = f"__import__(__name__ + '.{_LOADER.stem}', fromlist=['load'])"
        lines = source.splitlines(keepends=True)
        before = b"".join(lines[:position])
        call = f"{loader}.load({package!r}, {list(libraries)!r})\n".encode()
        separator = b"" if before.endswith(b"\n") or not before else b"\n"
        module.write_bytes(before + separator + call + b"".join(lines[position:]))


def _first_line_of_code(source: bytes) -> int | None:
    """Return how many lines must stay first: comments, the docstring and `__future__` imports.

    None means that no line can be added, or that the module is for a newer Python than ours.
    """
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return None

    end = 0
    for index, node in enumerate(tree.body):
        is_docstring = index == 0 and ast.get_docstring(tree) is not None
        if not (is_docstring or (isinstance(node, ast.ImportFrom) and node.module == "__future__")):
            start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
            return None if start < end else start
        end = node.end_lineno or 0
    return len(source.splitlines())
