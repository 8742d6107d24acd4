"""The project's files less the package's own, so that tests can import only what is installed."""

import os
from collections.abc import Collection, Sequence

_TEST_FOLDERS = {"test", "tests"}


def without_package(files: Sequence[str], in_wheel: Collection[str], source: str) -> list[str]:
    """`source` is the package's folder from the project's root, with a final slash or empty."""
    modules = {name for name in in_wheel if name.endswith(".py")}
    import_roots = {"", source, source + "src/"}
    for file in files:
        # A folder that holds `package/module.py` is one that the package can be imported from.
        parts = file.split("/")
        for depth in range(len(parts) - 1):
            if _TEST_FOLDERS.isdisjoint(parts[:depth]) and "/".join(parts[depth:]) in modules:
                import_roots.add(os.path.join("", *parts[:depth], ""))
    # A wheel may hold its tests by mistake, and they are still wanted.
    shipped = [name for name in modules if name.partition("/")[0] not in _TEST_FOLDERS]
    hidden = {root + name for root in import_roots for name in shipped}
    return [file for file in files if file not in hidden]
