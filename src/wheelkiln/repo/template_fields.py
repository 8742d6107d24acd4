"""Provides the values for templates: the commit, branch, date, version and inputs of a run."""

import os
import shlex
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from functools import cache

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.request import Request
from wheelkiln.config.templates import TemplateFields
from wheelkiln.errors import ConfigError, suggest

from .ci_event import manual_inputs, read_event
from .git import commit_of, current_branch


def read_template_fields(project: Project, request: Request) -> TemplateFields:
    """Return this run's template fields. Each is computed only when a template uses it."""
    root, config, ticket = project.root, project.config, request.distribution.ticket
    today = (ticket and ticket.date) or datetime.now(_time_zone(config.nightly.timezone)).strftime(
        "%Y-%m-%d"
    )

    @cache
    def commit() -> str:
        if head := commit_of(root, "HEAD"):
            return head
        raise ConfigError("a template uses the commit, and this project has none. Commit it.")

    @cache
    def branch() -> str:
        event = read_event()
        source_branch = os.environ.get("GITHUB_HEAD_REF") or os.environ.get("CI_COMMIT_REF_NAME")
        named = event and event.kind != "merge" and (event.branch or event.tag)
        return named or source_branch or current_branch(root) or "detached"

    @cache
    def version() -> str:
        from .version_file import project_version

        return str(project_version(project))

    fields: dict[str, Callable[[], str]] = {"commit": commit, "commit7": lambda: commit()[:7]}
    fields |= {"branch": branch, "date": lambda: today, "version": version}
    if ticket:
        return TemplateFields(fields, config.inputs, ticket.inputs, ticket.pins, ticket.unresolved)
    return TemplateFields(fields, config.inputs, _chosen_inputs(config.inputs, request.set))


def _chosen_inputs(declared: dict[str, str], settings: list[str]) -> dict[str, str]:
    """Return the inputs given by `--set` or by the form of a manual run.

    The form may have a field for each input, or one field named `set` for all of them.
    """
    manual = {_normalised(name): value for name, value in manual_inputs().items()}
    spelling = {_normalised(name): name for name in declared}
    chosen = {spelling[name]: value for name, value in manual.items() if name in spelling}
    try:
        typed = shlex.split(manual.get("set", ""))
    except ValueError as error:
        raise ConfigError(f"the manual run's input `set` can't be read: {error}.") from None
    for setting in [*typed, *settings]:
        name, equals, value = setting.partition("=")
        if not equals:
            raise ConfigError(f"--set {name} has no value. Write --set {name}=VALUE.")
        if _normalised(name) not in spelling:
            fix = suggest(name, declared) if declared else f"Declare it in [{TABLE}.inputs]."
            raise ConfigError(f"--set: there is no input {name!r}. {fix}")
        chosen[spelling[_normalised(name)]] = value
    return {name: value.strip() for name, value in chosen.items() if value.strip()}


def _normalised(name: str) -> str:
    return name.lower().replace("_", "-")


def _time_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    import difflib
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        known = sorted(zoneinfo.available_timezones())
        city = name.rpartition("/")[2].lower().replace(" ", "_")
        close = [zone for zone in known if zone.rpartition("/")[2].lower() == city]
        close += [*difflib.get_close_matches(name, known, n=1), "Europe/Paris"]
        raise ConfigError(
            f"{TABLE}.nightly.timezone: there is no time zone {name!r}. Write it like {close[0]!r}."
        ) from None
