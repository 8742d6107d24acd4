"""The largest inputs that wheelkiln takes. docs/limits.md lists them.

Each is far above what projects have. They turn a typing mistake into a quick refusal, where it
would otherwise exhaust the memory or the stack.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from wheelkiln.errors import ConfigError

MOST_CELLS = 20_000
"""For all wheels together, and for all images together, before `exclude` is applied."""
MOST_FILE_BYTES = 8_000_000
MOST_MATRIX_FILE_BYTES = 1_000_000
MOST_VALUES = 500_000
"""In one file, with YAML's aliases expanded."""
DEEPEST_NESTING = 100
"""Of tables and lists in a file, and of inputs whose defaults use other inputs."""
DEEPEST_FOLDER = 200
LONGEST_TEXT = 100_000
"""The characters that one template may expand to."""


def check_cell_count(count: int, where: str) -> None:
    if count > MOST_CELLS:
        raise ConfigError(
            f"{where} has {count:,} cells, and the limit is {MOST_CELLS:,}. Shorten an axis, or "
            "list the cells that you need under include."
        )


def check_file_size(size: int, limit: int, name: str | Path) -> None:
    if size > limit:
        raise ConfigError(f"{name} has {size:,} bytes, and the limit is {limit:,}. Shorten it.")


def check_folder_depth(path: str) -> None:
    """Refuse a relative path that lies too many folders deep."""
    if path.count("/") > DEEPEST_FOLDER:
        raise ConfigError(
            f"{path[:60]}... lies more than {DEEPEST_FOLDER} folders deep, which is the limit. "
            "Remove that folder, or move it out of the project."
        )


def nested_too_deeply(name: str | Path) -> ConfigError:
    return ConfigError(
        f"{name} is nested more than {DEEPEST_NESTING} levels deep, which is the limit. Flatten it."
    )


def check_nesting(root: Any, children: Callable[[Any], Iterable[Any]], name: str | Path) -> None:
    """Refuse a parsed file that is too deep or has too many values. It may hold cycles."""
    level, count = [root], 0
    for _ in range(DEEPEST_NESTING + 1):
        below: list[Any] = []
        for node in level:
            below += children(node)
            if count + len(below) > MOST_VALUES:
                raise ConfigError(
                    f"{name} holds more than {MOST_VALUES:,} values, which is the limit."
                )
        if not below:
            return
        level, count = below, count + len(below)
    raise nested_too_deeply(name)
