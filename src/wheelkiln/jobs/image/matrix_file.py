"""Reads a GitHub matrix from a YAML file."""

import re
from pathlib import Path
from typing import Any

import yaml

from wheelkiln.config.limits import (
    DEEPEST_NESTING,
    MOST_MATRIX_FILE_BYTES,
    check_file_size,
    check_nesting,
    nested_too_deeply,
)
from wheelkiln.errors import ConfigError

_TAG = "tag:yaml.org,2002:"


class _MatrixLoader(yaml.BaseLoader):
    """Reads YAML with every scalar as text, so that the version `3.10` is not the number 3.1.

    As in GitHub's expressions, null is the empty string and booleans are in lower case.
    """

    flatten_mapping = yaml.constructor.SafeConstructor.flatten_mapping

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner's time is quadratic in the depth of brackets, so it stops at the limit.
        if self.flow_level > DEEPEST_NESTING:
            raise RecursionError
        super().fetch_flow_collection_start(token_class)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)  # type: ignore[misc]
        return super().construct_mapping(node, deep)


_MatrixLoader.add_implicit_resolver(f"{_TAG}merge", re.compile(r"<<$"), ["<"])
_MatrixLoader.add_implicit_resolver(f"{_TAG}null", re.compile(r"(?:~|null|Null|NULL|)$"), None)
_MatrixLoader.add_implicit_resolver(
    f"{_TAG}bool", re.compile(r"(?:true|True|TRUE|false|False|FALSE)$"), None
)
_MatrixLoader.add_constructor(f"{_TAG}null", lambda loader, node: "")
_MatrixLoader.add_constructor(f"{_TAG}bool", lambda loader, node: node.value.lower())


def read_matrix_file(root: Path, name: str, where: str) -> dict[str, Any]:
    """Return the file's axes, `include` and `exclude`. `where` is the key that names the file."""
    try:
        data = (root / name).read_bytes()
        check_file_size(len(data), MOST_MATRIX_FILE_BYTES, name)
        document = _parse(data, name)
    except OSError as error:
        raise ConfigError(f"{where}: {name} can't be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(document, dict) or not document:
        raise ConfigError(f"{name} must hold a matrix's axes, like `cuda: [12.8.1, 13.0.0]`.")
    return document


def _parse(data: bytes, name: str) -> object:
    def children(node: yaml.Node) -> list[yaml.Node]:
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node, name)
            return [part for pair in node.value for part in pair]
        return list(node.value) if isinstance(node, yaml.SequenceNode) else []

    loader = _MatrixLoader(data)
    try:
        root = loader.get_single_node()
    except RecursionError:
        raise nested_too_deeply(name) from None
    if root is None:
        return None
    # Aliases are not expanded yet, so a small file that expands without end is caught in time.
    check_nesting(root, children, name)
    return loader.construct_document(root)


def _refuse_repeated_keys(node: yaml.MappingNode, name: str) -> None:
    keys = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
    if len(set(keys)) < len(keys):
        line = node.start_mark.line + 1
        raise ConfigError(f"{name}: the mapping at line {line} has a key twice.")
