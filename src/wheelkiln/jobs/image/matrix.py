"""Reads an image's matrix, which may have any axes, from a table or a GitHub matrix file."""

from pathlib import Path
from typing import Any

from wheelkiln.config.decode import as_list, as_table, child
from wheelkiln.errors import ConfigError
from wheelkiln.matrix.expand import expand


def read_cells(matrix: str | dict[str, Any], root: Path, where: str) -> list[dict[str, str]]:
    """Return the cells of an image's matrix. Nested values get dotted keys, like `image.cuda`."""
    table = _as_text(_load(root, matrix, where) if isinstance(matrix, str) else matrix)
    where = matrix if isinstance(matrix, str) else where
    exclude, include = (
        [
            as_table(entry, f"each entry of {child(where, key)}")
            for entry in as_list(table.pop(key, []), child(where, key))
        ]
        for key in ("exclude", "include")
    )
    for axis, values in table.items():
        if not as_list(values, child(where, axis)):
            raise ConfigError(f"{child(where, axis)} is empty. List a value, or remove the key.")
    for key in (key for rule in exclude for key in rule if key not in table):
        raise ConfigError(f"{where}: exclude names {key!r}, which is not an axis.")
    if not (table or include):
        return [{}]
    cells = [_flatten(combination.values) for combination in expand(table, exclude, include)]
    if not cells:
        raise ConfigError(f"{where}: exclude leaves no cell to build.")
    return cells


def _load(root: Path, name: str, where: str) -> dict[str, Any]:
    import yaml

    class Loader(yaml.BaseLoader):
        """Every scalar stays text: `3.10` is a version."""

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) < len(node.value):
                line = node.start_mark.line + 1
                raise ConfigError(f"{name}: the mapping at line {line} has a key twice.")
            return mapping

    try:
        document = yaml.load((root / name).read_bytes(), Loader)
    except OSError as error:
        raise ConfigError(f"{where}: {name} can't be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or not document:
        raise ConfigError(f"{name} must hold a matrix's axes, like `cuda: [12.8.1, 13.0.0]`.")
    return document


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
