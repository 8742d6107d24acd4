"""The whole product: configuration and a change give a plan, and running it gives a report.

Planning must stay quick, so what only running needs is imported where it is used.
"""

from pathlib import Path

import msgspec

from .changes.change import Change, everything, find_change
from .changes.events import read_event
from .config.cells import this_platform
from .config.places import examples_place, ext_place
from .config.project import RESERVED, TABLE, Project, load_project
from .config.publishing import read_publishing
from .config.request import Request
from .engine.plan import Plan, Skipped
from .errors import ConfigError
from .examples import plan as examples
from .ext import plan as ext
from .publish import plan as publish
from .running import Work, execute, shell
from .testing import plan as testing
from .wheels import plan as wheels

_ASKED_FOR = Change(None, None, everything="asked for")


def plan_change(root: Path, base: str | None, select_all: bool) -> Plan:
    return _plan_ci(load_project(root), Request(base=base, all=select_all)).plan


def run(session: str, root: Path, request: Request) -> bool:
    """Gives whether all went well."""
    project = load_project(root)
    plan = {
        "wheels": _plan_wheels,
        "ext": _plan_ext,
        "tests": _plan_tests,
        "examples": _plan_examples,
        "ci": _plan_ci,
        "publish": _plan_publish,
    }[session]
    return execute(project, request, plan(project, request))


def open_shell(root: Path, request: Request, command: str | None) -> int:
    project = load_project(root)
    work = _plan_wheels(project, request)
    job = next((job for job in work.plan.jobs if job.cell["platform"] == this_platform()), None)
    if job is None:
        raise ConfigError("no wheel has a cell for this machine. Choose a wheel with --name.")
    return shell(project, request, work, job, command)


def _plan_ci(project: Project, request: Request) -> Work:
    change = _change(project, request)
    work = Work(Plan(change.base, change.head), uploads=read_event() is not None)
    work.suite = testing.read_suite(project) if project.config.tests else None
    why_tests = testing.why_changed(work.suite, change) if work.suite else None
    tested = work.suite.wheels if work.suite and why_tests else []
    needed = {name: "its tests need it" for name in tested if project.config.wheels[name].default}
    if project.config.publish:
        work.intent = _read_intent(project, request, change)[0]
        needed |= {wanted.name: "it is to be published" for wanted in work.intent.needed}
    work.targets = wheels.plan_wheels(work.plan, project, request, change, needed)
    if work.suite:
        testing.plan_tests(work.plan, work.suite, change, why_tests)
    _add_examples(work, project, request, change, ext_alone=True)
    if work.intent:
        publish.plan_publish(work.plan, work.intent)
    work.plan.skipped += [
        Skipped(kind, table, "this version of wheelkiln doesn't run this kind of job")
        for table, kind in RESERVED.items()
        if kind and table in project.table
    ]
    if request.job:
        work.plan = work.plan.only(request.job)
    return work


def _plan_wheels(project: Project, request: Request) -> Work:
    work = Work(Plan())
    labels = publish.nightly_labels(project) if request.nightly else {}
    work.targets = wheels.plan_wheels(work.plan, project, request, _ASKED_FOR, nightly=labels)
    if not work.plan.jobs:
        names = ", ".join(project.config.wheels)
        raise ConfigError(f"every wheel has default = false. Name one: {names}.")
    return work


def _plan_publish(project: Project, request: Request) -> Work:
    """The wheels are not built: they must be in the wheelhouse."""
    if not project.config.publish:
        raise ConfigError(f"pyproject.toml has no [{TABLE}.publish]. Add it; it may be empty.")
    if request.resume:
        if request.base or request.force or request.nightly:
            raise ConfigError("--resume sends a bundle as it is, so it takes only --dry-run.")
        return Work(Plan(jobs=[publish.resume_job(project)]), uploads=True)
    intent, targets = _read_intent(project, request, _change(project, request))
    return Work(Plan(jobs=[publish.publish_job(intent)]), targets, intent=intent, uploads=True)


def _read_intent(
    project: Project, request: Request, change: Change
) -> tuple[publish.Intent, dict[str, wheels.Target]]:
    publishing = read_publishing(project)
    as_configured = Request(names=publishing.wheels, image=request.image)
    targets = wheels.plan_wheels(Plan(), project, as_configured, _ASKED_FOR)
    cells = [
        publish.Wanted(t.name, t.cell, [*map(str, t.archs)], t.source) for t in targets.values()
    ]
    return publish.read_intent(project, publishing, cells, change, request), targets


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
    work = _plan_wheels(project, msgspec.structs.replace(request, names=names))
    work.suite = suite._replace(wheels=[job.name for job in work.plan.jobs])
    testing.plan_tests(work.plan, work.suite, _ASKED_FOR, None)
    return work


def _plan_examples(project: Project, request: Request) -> Work:
    if problem := examples.why_no_root(project):
        raise ConfigError(problem)
    change = _change(project, request)
    work = Work(Plan(change.base, change.head))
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
    if request.all or request.names or request.job:
        return everything(project, "--all was given" if request.all else "asked for")
    return find_change(project, request.base)
