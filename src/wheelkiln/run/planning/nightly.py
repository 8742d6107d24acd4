"""Pins a nightly's date and git refs, and records them so that the nightly can be replayed."""

from collections.abc import Sequence
from pathlib import Path

from wheelkiln.config.project import Project
from wheelkiln.config.request import Distribution, Request
from wheelkiln.config.sources import GitRef, parse_source
from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.config.ticket import Ticket
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.model.formats import Document
from wheelkiln.model.results import JobResult
from wheelkiln.repo.git import commit_of, resolve_ref
from wheelkiln.repo.template_fields import read_template_fields
from wheelkiln.report.badges import write_badges
from wheelkiln.system import process
from wheelkiln.system.files import OUTPUT_FOLDER
from wheelkiln.system.formats import load_document, save_document
from wheelkiln.system.log import Log, redact

from .planner import PlannedRun


class NightlyRecord(Document):
    """The format of `nightly.json`."""

    date: str
    commit: str | None
    inputs: dict[str, str]
    unresolved: dict[str, str]
    pins: dict[str, str]


def pin_nightly(project: Project, request: Request) -> TemplateFields:
    """Return the template fields with every git ref resolved to a commit."""
    if request.distribution.ticket:
        return read_template_fields(project, request)
    if request.replay:
        return _replay(project, request, Path(request.replay))
    fields = read_template_fields(project, request)
    scope, pins, chosen, unresolved = Scope(fields), {}, dict(fields.chosen), {}

    def resolve(url: str, ref: str) -> str:
        if f"{url}@{ref}" not in pins:
            pins[f"{url}@{ref}"] = resolve_ref(url, ref, Log())
        return pins[f"{url}@{ref}"]

    with process.supervision():
        for name in (name for name in fields.defaults if name.startswith("ref-")):
            repository = "repo-" + name.removeprefix("ref-")
            if repository in fields.defaults:
                url, ref = (scope.render(f"{{{field}}}", field) for field in (repository, name))
                try:
                    chosen[name] = resolve(url, ref or "HEAD")
                except WheelkilnError as error:
                    unresolved[name] = redact(f"{name} can't be pinned: {error}")
        fields = fields._replace(chosen=chosen, unresolved=unresolved)
        for wheel in project.config.wheels.values():
            if wheel.default and wheel.source.startswith("git+"):
                source = parse_source(
                    Scope(fields).render(wheel.source, "source"), project.root, "source"
                )
                assert isinstance(source, GitRef)
                try:
                    resolve(source.url, source.ref)
                except WheelkilnError:
                    continue  # The wheel's own job will report the error.
    return fields._replace(pins=pins)


def write_nightly_record(planned: PlannedRun, results: Sequence[JobResult]) -> None:
    """Write `nightly.json` and the badges."""
    root, ticket = planned.context.project.root, planned.ticket()
    write_badges(root, results)
    pins = ticket.pins | {name: pin for _, record in results for name, pin in record.pins.items()}
    record = NightlyRecord(
        date=ticket.date,
        commit=ticket.head,
        inputs={name: redact(value) for name, value in ticket.inputs.items()},
        unresolved=ticket.unresolved,
        pins={redact(name): value for name, value in pins.items()},
    )
    save_document(root / OUTPUT_FOLDER / "nightly.json", record)


def _replay(project: Project, request: Request, path: Path) -> TemplateFields:
    """Return the template fields that a recorded nightly had."""
    if request.set:
        raise ConfigError("--replay takes its inputs from the record, so it takes no --set.")
    fix = "--replay takes a kept copy of a nightly.json."
    if not path.is_file():
        raise ConfigError(f"{path} is no nightly.json. {fix}")
    record = load_document(path, NightlyRecord, fix, ConfigError)
    if record.commit != commit_of(project.root, "HEAD"):
        raise ConfigError(f"that nightly was of the commit {record.commit}. Check it out first.")
    ticket = Ticket(record.commit, record.date, record.inputs, record.pins, record.unresolved)
    return read_template_fields(project, Request(distribution=Distribution(ticket=ticket)))
