"""Removes a package's source from the copy that tests run in, so that they import the wheel."""

import ast
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from wheelkiln.wheels.contents import installed_path, member_names
from wheelkiln.wheels.filenames import WheelName

_TEST_FOLDERS = {"test", "tests"}
_IMPORTABLE = (".py", ".pyc", ".so")
_BUILD_FILES = ("pyproject.toml", "setup.py")


def hide_package_source(copy: Path, package_folder: Path, wheel: Path) -> None:
    """Delete every module in `copy` that could be imported in place of the wheel's.

    That includes modules that the wheel lacks by mistake. Tests and data files stay.
    """
    modules = _python_files(wheel)
    members = map(installed_path, member_names(wheel))
    top_names = {_module_name(path.parts[0]) for path in members if path.suffix in _IMPORTABLE}
    own_names = {*top_names, WheelName.of(wheel).project} - _TEST_FOLDERS
    files = [file for file in _importable_files(copy) if not _is_test(file, package_folder)]

    roots = {package_folder}
    hidden = set()
    for file in files:
        if root := _import_root(file, copy, own_names):
            roots.add(root)
            hidden.add(file)
        elif file.is_file() and (file.name, file.read_bytes()) in modules:
            # The build gives its folder another name, as setuptools' `package-dir` can.
            hidden.add(file)

    # What lies beside the package is part of it if the wheel imports it, or if it is in `src`.
    roots.add(package_folder / "src")
    imported = {name for _, content in modules for name in _imported_names(content)}
    for file in files:
        for root in roots.intersection(file.parents):
            name = _module_name(file.relative_to(root).parts[0])
            if root == package_folder / "src" or name in imported:
                hidden.add(file)

    for file in hidden:
        file.unlink()


def _python_files(wheel: Path) -> set[tuple[str, bytes]]:
    """Return the name and content of each module of the wheel that is no test and not empty."""
    with zipfile.ZipFile(wheel) as archive:
        return {
            (path.name, archive.read(str(path)))
            for path in map(PurePosixPath, archive.namelist())
            if path.suffix == ".py" and _TEST_FOLDERS.isdisjoint(path.parts)
            if archive.getinfo(str(path)).file_size
        }


def _importable_files(copy: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(copy):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (Path(parent, name) for name in names if name.endswith(_IMPORTABLE))


def _is_test(file: Path, package_folder: Path) -> bool:
    """Return whether a file is a test, or lies in a folder of tests."""
    folders = Path(os.path.relpath(file.parent, package_folder)).parts
    is_named_so = file.name.startswith(("test_", "conftest.")) or file.name.endswith("_test.py")
    return is_named_so or not _TEST_FOLDERS.isdisjoint(folders)


def _import_root(file: Path, copy: Path, names: set[str]) -> Path | None:
    """Return the folder from which a file could be imported under one of these top-level names."""
    folder = copy
    for part in file.relative_to(copy).parts:
        # A project's folder is often named like its package.
        is_project = any((folder / part / name).exists() for name in _BUILD_FILES)
        is_package = (folder / part / "__init__.py").exists() or not is_project
        if _module_name(part) in names and is_package:
            return folder
        folder /= part
    return None


def _module_name(file_name: str) -> str:
    return file_name.partition(".")[0]


def _imported_names(source: bytes) -> Iterator[str]:
    """Yield the top-level names that a module imports."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (_module_name(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield _module_name(node.module)
