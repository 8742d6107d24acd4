"""The events that start a project's GitHub workflow, and the form of a manual run."""

import re
from typing import Any, get_args

from wheelkiln.config.project import TABLE
from wheelkiln.config.schema import Config, RunKind
from wheelkiln.errors import ConfigError, suggest

_MOST_FIELDS = 25


def triggers(config: Config) -> dict[str, Any]:
    """Return the workflow's `on`."""
    ci = config.ci
    branches = [config.main_branch, *ci.release_branches, *ci.push_branches]
    events: dict[str, Any] = {"push": {"branches": list(dict.fromkeys(branches))}}
    if ci.release_on == "release":
        events["release"] = {"types": ["published"]}
    else:
        from_tags = config.publish and not config.publish.version_file
        events["push"]["tags"] = ["v*", "[0-9]*.*"] if from_tags else ["v*"]
    events["pull_request"] = {"types": ["opened", "synchronize", "reopened", "ready_for_review"]}
    if ci.pull_request_branches:
        events["pull_request"]["branches"] = ci.pull_request_branches
    if ci.schedules:
        events["schedule"] = [{"cron": cron} for cron in ci.schedules]
    fields = _fields(config)
    run = {"description": "What to run", "type": "choice", "options": list(get_args(RunKind))}
    events["workflow_dispatch"] = {"inputs": {"run": run, **fields}}
    if ci.callable:
        events["workflow_call"] = {
            "inputs": {name: {"type": "string"} for name in ["run", *fields]}
        }
    return events


def _fields(config: Config) -> dict[str, dict[str, str]]:
    """Return a field for each described input, and `set` unless every input has its own."""
    where, fields = f"{TABLE}.ci.input-descriptions", {}
    for name, text in config.ci.input_descriptions.items():
        if name not in config.inputs:
            fix = suggest(name, config.inputs) if config.inputs else f"Add it to [{TABLE}.inputs]."
            raise ConfigError(f"{where}: there is no input {name!r}. {fix}")
        if name in ("run", "set") or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
            raise ConfigError(f"{where}: GitHub's form can't have a field {name!r}. Rename it.")
        fields[name] = {"description": " ".join(text.split())}
    if not fields or config.inputs.keys() - fields.keys():
        fields["set"] = {"description": "INPUT=VALUE words"}
    if len(fields) >= _MOST_FIELDS:
        raise ConfigError(f"{where}: GitHub's form has {_MOST_FIELDS} fields. Describe fewer.")
    if "${{" in str(fields):
        raise ConfigError(f"{where}: GitHub would take '${{{{' for an expression. Remove it.")
    return fields
