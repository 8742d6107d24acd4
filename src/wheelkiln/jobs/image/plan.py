"""Which images a change selects, and their jobs."""

from collections.abc import Mapping

import msgspec

from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config
from wheelkiln.config.templates import TemplateFields
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.model.plan import Job, Plan, Skipped
from wheelkiln.repo.change import Change
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import current_branch

from .graph import ImageSpec
from .tables import test_settings, watched_paths

NEEDED = "a selected job needs it"


def check_names(project: Project, names: list[str]) -> None:
    known = project.config.images
    if not known:
        raise ConfigError(f"pyproject.toml describes no image. Add [{TABLE}.images.NAME].")
    for name in names:
        if name not in known:
            raise ConfigError(f"no image is named {name!r}. {suggest(name, known)}")


def why_changed(
    project: Project, change: Change, facts: TemplateFields, specs: list[ImageSpec]
) -> dict[str, str]:
    """By the ids of cells."""
    reasons: dict[str, str] = {}
    for name, table in project.config.images.items():
        used = sorted({field for spec in specs if spec.name == name for field in spec.inputs})

        def settings(config: Config, name: str = name, used: list[str] = used) -> object:
            return config.images.get(name), [config.inputs.get(field) for field in used]

        chosen = next((f"{field} was set" for field in used if field in facts.chosen), None)
        reason = change.touches(watched_paths(table)) or change.edits(settings) or chosen
        if reason and table.default:
            reasons |= {spec.id: reason for spec in specs if spec.name == name}
    return reasons


def plan_images(plan: Plan, specs: list[ImageSpec], reasons: Mapping[str, str]) -> None:
    """Every cell gets a job. One with no reason is there in case another job needs it."""
    for spec in specs:
        reason = reasons.get(spec.id)
        needs = [spec.base.id] if spec.base else []
        job = Job(spec.id, "image", spec.name, spec.cell, needs, reason or NEEDED, not reason)
        plan.jobs.append(msgspec.structs.replace(job, tags=spec.references))


def plan_tests(plan: Plan, specs: Mapping[str, ImageSpec], change: Change) -> None:
    for job in [job for job in plan.jobs if job.kind == "image" and not job.conditional]:
        spec = specs[job.id]
        settings = test_settings(spec.name, spec.table)
        if spec.table.test and (withheld := change.withholds(settings.gpus)):
            plan.skipped.append(Skipped("test", spec.name, withheld))
        elif spec.table.test:
            test = msgspec.structs.replace(job, id=f"test-{job.id}", kind="test", needs=[job.id])
            plan.add_script(test, settings.gpus, settings.longest)


def pushes(project: Project, request: Request) -> bool:
    event = read_event()
    is_proposed = why_untrusted(event) is not None
    if request.push and is_proposed:
        raise ConfigError("a pull request pushes nothing. Remove --push or --publish.")
    if request.push is not None or not event or is_proposed or event.tag:
        return bool(request.push)
    return (event.branch or current_branch(project.root)) == project.config.main_branch
