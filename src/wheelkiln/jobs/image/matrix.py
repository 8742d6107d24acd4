"""Reads an image's matrix, which may have any axes, from a table or a GitHub matrix file."""

from typing import Any

from wheelkiln.config.decode import as_list, as_table, child
from wheelkiln.config.project import Project
from wheelkiln.errors import ConfigError
from wheelkiln.matrix.expand import expand

from .tables import where_of


def load_matrix(project: Project, name: str) -> tuple[dict[str, Any], str]:
    """Return an image's matrix, from its table or its file, and what messages should call it."""
    matrix, where = project.config.images[name].matrix, f"{where_of(name)}.matrix"
    if not isinstance(matrix, str):
        return matrix, where
    # Imported late, since PyYAML is slow to import and most projects have no matrix file.
    from .matrix_file import read_matrix_file

    return read_matrix_file(project.root, matrix, where), matrix


def read_cells(matrix: dict[str, Any], where: str) -> list[dict[str, str]]:
    """Return the cells of an image's matrix. Nested values get dotted keys, like `image.cuda`."""
    table = _as_text(matrix)
    exclude, include = (
        [
            as_table(entry, f"each entry of {child(where, key)}")
            for entry in as_list(table.pop(key, None) or [], child(where, key))
        ]
        for key in ("exclude", "include")
    )
    for axis, values in table.items():
        if values == "" or not as_list(values, child(where, axis)):
            raise ConfigError(f"{child(where, axis)} is empty. List a value, or remove the key.")
    for key in (key for rule in exclude for key in rule if key not in table):
        raise ConfigError(f"{where}: exclude names {key!r}, which is not an axis.")
    if not (table or include):
        return [{}]
    cells = [_flatten(combination.values) for combination in expand(table, exclude, include)]
    if not cells:
        raise ConfigError(f"{where}: exclude leaves no cell to build.")
    return cells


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
