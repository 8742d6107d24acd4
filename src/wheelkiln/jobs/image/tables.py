"""Reads one image's table: its defaults, its checks, and its matrix, which may have any axes."""

import os
from typing import Any

from wheelkiln.config.decode import as_list, as_table, child
from wheelkiln.config.globs import escape
from wheelkiln.config.limits import check_cell_count
from wheelkiln.config.project import (
    PACKAGE_NAME,
    TABLE,
    Project,
    check_secrets,
    folder_in_project,
    parse_size,
)
from wheelkiln.config.schema import ImageTable
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.matrix.expand import count_cells, expand
from wheelkiln.model.cell import docker_platform, this_platform


def where_of(name: str) -> str:
    """Return the dotted key of an image's table, for messages."""
    return child(f"{TABLE}.images", name)


def native_platform() -> str:
    """Return Docker's name for this machine's platform."""
    return docker_platform(this_platform())


def dockerfile_of(table: ImageTable) -> str:
    """Return the Dockerfile's path from the project's root."""
    return os.path.normpath(table.dockerfile or os.path.join(table.context, "Dockerfile"))


def input_paths(table: ImageTable) -> list[str]:
    """Return the patterns of an image's inputs: what it can read, and what selects and outdates it.

    The matrix file is none: it counts through a cell's values, so a new cell rebuilds no other.
    """
    context = escape(folder_in_project(table.context, "context"))
    own = [f"{context}**", "!../**"] if table.paths is None else table.paths
    dockerfile = escape(dockerfile_of(table))
    matrix = [f"!{pattern}" for pattern in _matrix_file(table)]
    return [*own, *matrix, dockerfile, f"{dockerfile}.dockerignore", f"{context}.dockerignore"]


def watched_paths(table: ImageTable) -> list[str]:
    """Return the patterns of the paths whose changes select an image."""
    if table.given:
        return table.paths or []
    return [*input_paths(table), *_matrix_file(table)]


def _matrix_file(table: ImageTable) -> list[str]:
    return [escape(os.path.normpath(table.matrix))] if isinstance(table.matrix, str) else []


def bases_of(table: ImageTable) -> list[str]:
    """Return the names of the images in the graph that this one is built on."""
    return [table.base] if isinstance(table.base, str) else list(dict.fromkeys(table.base))


def test_settings(name: str, table: ImageTable) -> ScriptSettings:
    """Return how the test of an image that has one runs."""
    assert table.test
    return ScriptSettings().overlaid(table.test, f"{where_of(name)}.test")


def check_table(project: Project, name: str, table: ImageTable) -> None:
    """Refuse a table with unknown names, bad values or keys that contradict each other."""
    where, config = where_of(name), project.config
    if not PACKAGE_NAME.fullmatch(name):
        raise ConfigError(f"{where}: name an image with letters, digits, '.', '_' and '-'.")
    for base in bases_of(table):
        if base not in config.images:
            raise ConfigError(
                f"{where}.base: no image is named {base!r}. {suggest(base, config.images)} "
                "An image from elsewhere goes in base-image."
            )
    if table.wheel and table.wheel not in config.wheels:
        fix = suggest(table.wheel, config.wheels)
        raise ConfigError(f"{where}.wheel: no wheel is named {table.wheel!r}. {fix}")
    if table.test and not table.test.command.strip():
        raise ConfigError(f"{where}.test has no command, and would always pass. Write one.")
    if table.test:
        test_settings(name, table)
    check_secrets(table.secrets, where)
    parse_size(table.disk or "0", f"{where}.disk")
    folder_in_project(table.context, f"{where}.context")
    if table.given and (table.base or table.base_image or table.repository or table.wheel):
        raise ConfigError(f"{where} is given, and not built. Keep only given, matrix and test.")
    if (table.base or table.base_image) and "BASE_IMAGE" in table.build_args:
        raise ConfigError(f"{where}.build-args: BASE_IMAGE is set from the base. Remove it.")


def read_cells(project: Project, name: str) -> list[dict[str, str]]:
    """Return the cells of an image's matrix. Nested values get dotted keys, like `image.cuda`."""
    matrix, where = project.config.images[name].matrix, f"{where_of(name)}.matrix"
    if isinstance(matrix, str):
        # Imported late, since PyYAML is slow to import and most projects have no matrix file.
        from .matrix_file import read_matrix_file

        file = matrix
        matrix, where = read_matrix_file(project.root, file, where), file
    check_cell_count(count_cells(matrix), where)

    axes = _as_text(matrix)
    exclude = _entries(axes.pop("exclude", None), child(where, "exclude"))
    include = _entries(axes.pop("include", None), child(where, "include"))
    for axis, values in axes.items():
        if values == "" or not as_list(values, child(where, axis)):
            raise ConfigError(f"{child(where, axis)} is empty. List a value, or remove the key.")
    for key in (key for rule in exclude for key in rule if key not in axes):
        raise ConfigError(f"{where}: exclude names {key!r}, which is not an axis.")
    if not (axes or include):
        return [{}]

    cells = [_flatten(combination.values) for combination in expand(axes, exclude, include)]
    if not cells:
        raise ConfigError(f"{where}: exclude leaves no cell to build.")
    return cells


def _entries(listed: object, where: str) -> list[dict[str, Any]]:
    return [as_table(entry, f"each entry of {where}") for entry in as_list(listed or [], where)]


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return str(value).lower() if isinstance(value, bool) else str(value)


def _flatten(values: dict[str, Any], above: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{above}{key}.")
        else:
            flat[above + key] = " ".join(map(str, value)) if isinstance(value, list) else value
    return flat
