"""Runs one step of the GitHub action: `python -m wheelkiln.cli.action STEP`.

It reads neither noxfile.py nor tasks.py, whose other imports a runner doesn't have.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from wheelkiln.cli.errors import handled_errors
from wheelkiln.cli.options import parse_shard
from wheelkiln.config.project import Project
from wheelkiln.config.request import Distribution, ReleaseOptions, ReleasePart, Request, RunOptions
from wheelkiln.config.ticket import read_ticket
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.model.plan import SPLIT_PLATFORMS
from wheelkiln.report.github import annotate_warning, write_outputs
from wheelkiln.report.text import format_plan
from wheelkiln.run import pipeline
from wheelkiln.system.console import print_text

from . import pages, runner
from .logins import registry_logins
from .secrets import GivenSecrets, take_secrets


class _StageEntry(msgspec.Struct):
    job: str
    shard: str
    deadline: str


def main(step: str) -> int:
    """Run a step, and return the exit status."""
    with handled_errors():
        if step not in _STEPS:
            raise ConfigError(f"the action has no step {step!r}. {suggest(step, _STEPS)}")
        project = pipeline.open_project(Path.cwd())
        succeeded = _STEPS[step](project, take_secrets())
    return 0 if succeeded else 1


def _plan(project: Project, secrets: GivenSecrets) -> bool:
    secrets.export_job_token(project.config)
    plan, outputs = pipeline.plan_for_github(project.root, None, False)
    outputs["minutes"] = str(runner.job_minutes(project.config))
    write_outputs(os.environ["GITHUB_OUTPUT"], outputs)
    runner.warn_of_unreachable_runners(project)
    for warning in plan.warnings:
        annotate_warning("plan", warning)
    print_text(format_plan(plan))
    return True


def _run(project: Project, secrets: GivenSecrets) -> bool:
    entry = msgspec.json.decode(os.environ.pop("WHEELKILN_ENTRY"), type=_StageEntry)
    part = Distribution(job=entry.job.split(","), ticket=read_ticket())
    if entry.shard in SPLIT_PLATFORMS:
        part.platform = entry.shard
    else:
        part.shard = parse_shard(entry.shard)
    with runner.saving_toolchains():
        return _build(project, secrets, part, entry.deadline)


def _report(project: Project, secrets: GivenSecrets) -> bool:
    """Gather the results, and do the part of a release that runs the package's own code."""
    secrets.export_for_builds(project.config)
    succeeded = _gather(project, secrets, "prepare")
    if pages.release_passed(project) or pages.has_badges(project):
        write_outputs(os.environ["GITHUB_OUTPUT"], {"release": "true"})
    return succeeded


def _release(project: Project, secrets: GivenSecrets) -> bool:
    succeeded = _gather(project, secrets, "send")
    pages.deploy(project, secrets.job_token)
    return succeeded


def _all(project: Project, secrets: GivenSecrets) -> bool:
    secrets.export_job_token(project.config)
    succeeded = _build(project, secrets, Distribution(), project.config.ci.deadline)
    pages.deploy(project, secrets.job_token)
    return succeeded


def _build(project: Project, secrets: GivenSecrets, part: Distribution, deadline: str) -> bool:
    seconds = runner.deadline_seconds(deadline) if deadline else None
    request = Request(distribution=part, run=RunOptions(deadline=seconds))
    secrets.check_none_is_missing(project.config)
    secrets.export_for_builds(project.config)
    with registry_logins(project.config, secrets):
        return pipeline.run("ci", project.root, request).succeeded


def _gather(project: Project, secrets: GivenSecrets, part: ReleasePart) -> bool:
    secrets.export_job_token(project.config)
    distribution = Distribution(gather=True, ticket=read_ticket())
    request = Request(distribution=distribution, release=ReleaseOptions(part=part))
    return pipeline.run("ci", project.root, request).succeeded


_STEPS: dict[str, Callable[[Project, GivenSecrets], bool]] = {
    "plan": _plan,
    "run": _run,
    "report": _report,
    "release": _release,
    "all": _all,
}

if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
