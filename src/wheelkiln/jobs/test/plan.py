"""Which wheels are tested, and why."""

from typing import NamedTuple

import msgspec

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.schema import Config, Tests
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.model.plan import Job, Plan, Skipped
from wheelkiln.repo.change import Change

_WHERE = f"{TABLE}.tests"


class Suite(NamedTuple):
    table: Tests
    settings: ScriptSettings
    wheels: list[str]


def read_suite(project: Project) -> Suite:
    """By default it is for the project's own wheels, and not for other people's packages."""
    table, known = project.config.tests or Tests(), project.config.wheels
    if not table.command.strip():
        raise ConfigError(
            f"{_WHERE}.command is empty, and would always pass. Write 'pytest tests'."
        )
    for name in table.wheels or []:
        if name not in known:
            raise ConfigError(
                f"{_WHERE}.wheels: no wheel is named {name!r}. {suggest(name, known)}"
            )
    own = [name for name, wheel in known.items() if (project.root / wheel.source).is_dir()]
    wheels = own if table.wheels is None else table.wheels
    return Suite(table, ScriptSettings().overlaid(table, _WHERE), wheels)


def why_changed(suite: Suite, change: Change) -> str | None:
    if change.withholds(suite.settings.gpus):
        return None
    return change.touches(suite.table.paths) or change.edits(_settings)


def plan_tests(plan: Plan, suite: Suite, change: Change, reason: str | None) -> None:
    """Add a test job for each planned wheel that the suite is for."""
    wheels = [job for job in plan.jobs if job.kind == "wheel" and job.name in suite.wheels]
    if withheld := change.withholds(suite.settings.gpus):
        names = dict.fromkeys(job.name for job in wheels)
        plan.skipped += [Skipped("test", name, withheld) for name in names]
        return
    for wheel in wheels:
        id = "test" + wheel.id.removeprefix("wheel")
        job = Job(id, "test", wheel.name, wheel.cell, [wheel.id], reason or wheel.reason)
        plan.add_script(job, suite.settings.gpus, suite.settings.longest)


def _settings(config: Config) -> object:
    return config.tests and msgspec.structs.replace(config.tests, paths=[])
