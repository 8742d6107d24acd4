"""Reads `[tool.wheelkiln.tests]`."""

from typing import NamedTuple

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.release import check_wheel_names, tested_wheels
from wheelkiln.config.schema import Tests
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.errors import ConfigError

TESTS_TABLE = f"{TABLE}.tests"


class Suite(NamedTuple):
    """The tests table, its script settings, and the names of the wheels to test."""

    table: Tests
    settings: ScriptSettings
    wheels: list[str]


def read_suite(project: Project) -> Suite:
    """Check the tests table, and fill in its defaults."""
    table = project.config.tests or Tests()
    if not table.command.strip():
        raise ConfigError(
            f"{TESTS_TABLE}.command is empty, and would always pass. Write 'pytest tests'."
        )
    check_wheel_names(project, table.wheels or [], TESTS_TABLE)
    return Suite(table, ScriptSettings().overlaid(table, TESTS_TABLE), tested_wheels(project))
