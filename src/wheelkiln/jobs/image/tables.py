"""Defaults and checks for one image's table."""

import os

from wheelkiln.config.decode import child
from wheelkiln.config.globs import escape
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
    """Return how the image's test runs."""
    return (
        ScriptSettings().overlaid(table.test, f"{where_of(name)}.test")
        if table.test
        else ScriptSettings()
    )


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
    test_settings(name, table)
    check_secrets(table.secrets, where)
    parse_size(table.disk or "0", f"{where}.disk")
    folder_in_project(table.context, f"{where}.context")
    if table.given and (table.base or table.base_image or table.repository or table.wheel):
        raise ConfigError(f"{where} is given, and not built. Keep only given, matrix and test.")
    if (table.base or table.base_image) and "BASE_IMAGE" in table.build_args:
        raise ConfigError(f"{where}.build-args: BASE_IMAGE is set from the base. Remove it.")
