"""The whole product: configuration and a change give a plan, and running it gives a report.

Planning must stay quick, so what only running needs is imported where it is used.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec

from wheelkiln.config.project import TABLE, Project, load_project
from wheelkiln.config.request import Request
from wheelkiln.config.schema import ImageTable, Wheel
from wheelkiln.config.templates import TemplateFields
from wheelkiln.errors import ConfigError
from wheelkiln.jobs.example import plan as examples
from wheelkiln.jobs.ext import plan as ext
from wheelkiln.jobs.image import plan as images
from wheelkiln.jobs.image.graph import ImageSpec, read_graph
from wheelkiln.jobs.publish import plan as publish
from wheelkiln.jobs.publish.settings import read_publishing
from wheelkiln.jobs.test import plan as testing
from wheelkiln.jobs.wheel import plan as wheels
from wheelkiln.matrix.cells import this_platform
from wheelkiln.matrix.places import examples_place, ext_place
from wheelkiln.model.plan import Plan, Skipped
from wheelkiln.planning import build_graph as links
from wheelkiln.planning import nightly
from wheelkiln.planning.running import execute, shell
from wheelkiln.planning.state import Work
from wheelkiln.repo.change import Change, everything, find_change
from wheelkiln.repo.ci_event import asked_run, read_event
from wheelkiln.repo.template_fields import read_template_fields

_ASKED_FOR = Change(None, None, everything="asked for")


def plan_change(
    root: Path, base: str | None, select_all: bool, settings: Sequence[str] = ()
) -> Plan:
    request = Request(base=base, all=select_all, set=[*settings])
    return _plan_ci(load_project(root), request, offline=True).plan


def plan_for_github(
    root: Path, base: str | None, select_all: bool, settings: Sequence[str] = ()
) -> tuple[Plan, dict[str, str]]:
    """Gives the outputs too."""
    from wheelkiln.distributed.github_matrix import github_outputs

    project = load_project(root)
    work = _plan_ci(project, Request(base=base, all=select_all, set=[*settings]))
    work.describe_needs()
    return work.plan, github_outputs(project, work.plan, work.ticket())


def run(session: str, root: Path, request: Request) -> bool:
    """Gives whether all went well."""
    project = load_project(root)
    plan: dict[str, Callable[[Project, Request], Work]] = {
        "wheels": _plan_wheels,
        "ext": _plan_ext,
        "tests": _plan_tests,
        "examples": _plan_examples,
        "images": _plan_images,
        "nightly": _plan_nightly,
        "ci": _plan_ci,
        "publish": _plan_publish,
    }
    _check_spread(session, request)
    work = plan[session](project, request)
    if request.job:
        work.plan = work.plan.only(request.job)
    try:
        return execute(session, project, request, work)
    finally:
        if work.is_nightly and work.records is not None and not request.job:
            nightly.write_record(project, work)


def _check_spread(session: str, request: Request) -> None:
    if request.gather and (request.job or request.shard or request.executor != "local"):
        raise ConfigError("--gather runs after all other runners, and takes no --job or --shard.")
    if request.shard and (request.executor != "local" or (session == "ci" and not request.job)):
        raise ConfigError("--shard is one runner's part of a wheel: give it to `nox -s wheels`.")


def open_shell(root: Path, request: Request, command: str | None) -> int:
    project = load_project(root)
    work = _plan_wheels(project, request)
    cells = (job for job in work.plan.jobs if job.cell.get("platform") == this_platform())
    job = next((job for job in cells if job.kind == "wheel" and job.reason != images.NEEDED), None)
    if job is None:
        raise ConfigError("no wheel has a cell for this machine. Choose a wheel with --name.")
    if job.needs:
        builder = work.targets[job.id].builder
        raise ConfigError(f"run `nox -s images -- {builder}`, and name its tag with --image.")
    return shell(project, request, work, job, command)


def _plan_ci(project: Project, request: Request, *, offline: bool = False) -> Work:
    if ticket := request.ticket:
        is_nightly, publishes = ticket.nightly, ticket.publish
    else:
        asked = asked_run(project.config.ci.schedules)
        is_nightly = asked.startswith("nightly") and not (request.base or request.all)
        publishes = asked == "nightly-publish"
    if is_nightly:
        return _plan_nightly(project, msgspec.structs.replace(request, publish=publishes), offline)
    work = _start(project, request, change := _change(project, request))
    work.uploads = read_event() is not None
    _add_everything(work, project, request, change, publishes=True)
    work.plan.final = "publish"
    return work


def _plan_nightly(project: Project, request: Request, offline: bool = False) -> Work:
    pushes = request.publish and request.push is not False
    request = msgspec.structs.replace(request, nightly=True, push=pushes)
    change = everything(project, "a nightly")
    facts = read_template_fields(project, request) if offline else nightly.pin(project, request)
    work = Work(Plan(None, change.head), facts, is_nightly=True)
    work.uploads, work.pushes = request.publish, images.pushes(project, request)
    _add_everything(work, project, request, change, publishes=request.publish)
    return work


def _add_everything(
    work: Work, project: Project, request: Request, change: Change, *, publishes: bool
) -> None:
    config, plan = project.config, work.plan
    why_wheels, why_images = _select_builds(work, project, change)
    work.suite = testing.read_suite(project) if config.tests else None
    why_tests = testing.why_changed(work.suite, change) if work.suite else None
    tested = work.suite.wheels if work.suite and why_tests else []
    needed = {name: "its tests need it" for name in tested if config.wheels[name].default}
    if config.publish and publishes:
        work.intent = _read_intent(project, request, change, work.facts)[0]
        needed |= {wanted.name: "it is to be published" for wanted in work.intent.needed}
    chosen = wheels.choose(project, request)
    links.plan_builds(work, project, request, chosen, needed | why_wheels, why_images)
    _note_unselected(plan, "wheel", config.wheels)
    _note_unselected(plan, "image", config.images)
    images.plan_tests(plan, work.images, change)
    if work.suite:
        testing.plan_tests(plan, work.suite, change, why_tests)
    _add_examples(work, project, request, change, ext_alone=True)
    if work.intent:
        publish.plan_publish(plan, work.intent)


def _select_builds(
    work: Work, project: Project, change: Change
) -> tuple[dict[str, str], dict[str, str]]:
    """The reason for each wheel, and for each image, that a change selects."""
    specs = _read_images(work, project)
    why_wheels = wheels.why_changed(project, change, work.facts)
    why_images = images.why_changed(project, change, work.facts, specs)
    links.spread(project, specs, why_images, why_wheels)
    return why_wheels, why_images


def _plan_wheels(project: Project, request: Request) -> Work:
    work, chosen = _start(project, request, _ASKED_FOR), wheels.choose(project, request)
    if not chosen:
        names = ", ".join(project.config.wheels)
        raise ConfigError(f"every wheel has default = false. Name one: {names}.")
    if any(wheel.builder for wheel in chosen.values()):
        _read_images(work, project)
    links.plan_builds(work, project, request, chosen, dict.fromkeys(chosen, "asked for"), {})
    return work


def _plan_images(project: Project, request: Request) -> Work:
    images.check_names(project, request.names)
    work = _start(project, request, change := _change(project, request))
    selected = _select_builds(work, project, change)[1]
    named = {id: "asked for" for id, spec in work.images.items() if spec.name in request.names}
    links.plan_builds(work, project, request, {}, {}, named or selected)
    if not named:
        _note_unselected(work.plan, "image", project.config.images)
    images.plan_tests(work.plan, work.images, change)
    return work


def _plan_publish(project: Project, request: Request) -> Work:
    """The wheels are not built: they must be in the wheelhouse."""
    if not project.config.publish:
        raise ConfigError(f"pyproject.toml has no [{TABLE}.publish]. Add it; it may be empty.")
    if request.resume:
        if request.base or request.force or request.nightly:
            raise ConfigError("--resume sends a bundle as it is, so it takes only --dry-run.")
        return Work(Plan(jobs=[publish.resume_job(project)]), uploads=True)
    work = Work(Plan(), read_template_fields(project, request), uploads=True)
    work.intent, work.targets = _read_intent(
        project, request, _change(project, request), work.facts
    )
    work.plan.jobs.append(publish.publish_job(work.intent))
    return work


def _read_intent(
    project: Project, request: Request, change: Change, facts: TemplateFields
) -> tuple[publish.ReleasePlan, dict[str, wheels.WheelTarget]]:
    publishing = read_publishing(project)
    tables = {name: project.config.wheels[name] for name in publishing.wheels}
    targets = wheels.read_targets(Plan(), project, Request(image=request.image), facts, tables)
    cells = [
        publish.ExpectedWheel(t.name, t.cell, [*map(str, t.archs)], t.source)
        for t in targets.values()
    ]
    return publish.read_intent(project, publishing, cells, change, request), targets


def _start(project: Project, request: Request, change: Change) -> Work:
    plan = Plan(change.base, change.head, everything=change.everything)
    return Work(
        plan, read_template_fields(project, request), pushes=images.pushes(project, request)
    )


def _read_images(work: Work, project: Project) -> list[ImageSpec]:
    specs = read_graph(project, work.facts, nightly=work.is_nightly)
    work.images = {spec.id: spec for spec in specs}
    return specs


def _note_unselected(plan: Plan, kind: str, tables: Mapping[str, Wheel | ImageTable]) -> None:
    planned = {job.name for job in plan.jobs if job.kind == kind}
    for name, table in tables.items():
        if name not in planned:
            reason = "none of its paths changed" if table.default else "built only when named"
            plan.skipped.append(Skipped(kind, name, reason))


def _plan_ext(project: Project, request: Request) -> Work:
    work = Work(Plan())
    work.extension = ext.read_extension(project, request, ext_place(project.config, request))
    ext.plan_ext(work.plan, work.extension, "asked for")
    return work


def _plan_tests(project: Project, request: Request) -> Work:
    suite = testing.read_suite(project)
    names = request.names or [name for name in suite.wheels if project.config.wheels[name].default]
    if not names:
        raise ConfigError(f"there is no wheel to test. Name one, or set {TABLE}.tests.wheels.")
    work = _plan_wheels(project, chosen := msgspec.structs.replace(request, names=names))
    work.suite = suite._replace(wheels=list(wheels.choose(project, chosen)))
    testing.plan_tests(work.plan, work.suite, _ASKED_FOR, None)
    return work


def _plan_examples(project: Project, request: Request) -> Work:
    if problem := examples.why_no_root(project):
        raise ConfigError(problem)
    work = _start(project, request, change := _change(project, request))
    _add_examples(work, project, request, change, ext_alone=False)
    return work


def _add_examples(
    work: Work, project: Project, request: Request, change: Change, *, ext_alone: bool
) -> None:
    """The extension is installed where the examples run."""
    config, names = project.config, examples.find_examples(project)
    place = (examples_place if names else ext_place)(config, request)
    why_ext = ext.why_changed(project, change)
    work.examples = examples.plan_examples(
        work.plan, project, request, change, names, place, why_ext
    )
    if config.ext:
        work.extension = ext.read_extension(project, request, place)
        if work.examples or (why_ext and ext_alone):
            ext.plan_ext(work.plan, work.extension, why_ext or "the examples need it")


def _change(project: Project, request: Request) -> Change:
    if request.all and request.base:
        raise ConfigError("--all selects everything, so it takes no --base. Give one of them.")
    if request.names and (request.all or request.base):
        raise ConfigError("a name chooses what runs, so it takes no --all or --base.")
    if request.ticket:
        return find_change(project, None, request.ticket)
    if request.all or request.names or request.job:
        return everything(project, "--all was given" if request.all else "asked for")
    return find_change(project, request.base)
