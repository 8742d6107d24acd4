"""Reads `[tool.wheelkiln.tests]`."""

from typing import NamedTuple

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.release import check_wheel_names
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
    """Check the tests table, and fill in its defaults.

    By default the tests are for the project's own wheels, and not for other people's packages.
    """
    table, known = project.config.tests or Tests(), project.config.wheels
    if not table.command.strip():
        raise ConfigError(
            f"{TESTS_TABLE}.command is empty, and would always pass. Write 'pytest tests'."
        )
    check_wheel_names(project, table.wheels or [], TESTS_TABLE)
    own = [name for name, wheel in known.items() if (project.root / wheel.source).is_dir()]
    wheels = own if table.wheels is None else table.wheels
    return Suite(table, ScriptSettings().overlaid(table, TESTS_TABLE), wheels)
