"""Leaves the package out of a copy of the project, so that tests import the installed one."""

import os
from collections.abc import Collection, Sequence

_TEST_FOLDERS = {"test", "tests"}


def without_package(files: Sequence[str], in_wheel: Collection[str], source: str) -> list[str]:
    """Return the project's files, without the modules that the wheel holds.

    `source` is the package's folder from the project's root, with a final slash, or empty.
    """
    modules = {name for name in in_wheel if name.endswith(".py")}
    import_roots = {"", source, source + "src/"}
    for file in files:
        # A folder that holds `package/module.py` is one that the package can be imported from.
        parts = file.split("/")
        for depth in range(len(parts) - 1):
            if _TEST_FOLDERS.isdisjoint(parts[:depth]) and "/".join(parts[depth:]) in modules:
                import_roots.add(os.path.join("", *parts[:depth], ""))
    # A wheel may hold its tests by mistake, and they must stay in the copy.
    shipped = [name for name in modules if name.partition("/")[0] not in _TEST_FOLDERS]
    hidden = {root + name for root in import_roots for name in shipped}
    return [file for file in files if file not in hidden]
