"""A nightly's record: its date and what each ref was, pinned once, so that it can be replayed."""

import json
from pathlib import Path

import msgspec

from wheelkiln.config.project import Project
from wheelkiln.config.request import Request
from wheelkiln.config.sources import GitRef, parse_source
from wheelkiln.config.templates import Scope, TemplateFields
from wheelkiln.config.ticket import Ticket
from wheelkiln.errors import ConfigError, WheelkilnError
from wheelkiln.repo.git import commit_of
from wheelkiln.repo.refs import resolve_ref
from wheelkiln.repo.template_fields import read_template_fields
from wheelkiln.report.files import FOLDER, write_json
from wheelkiln.report.images import write_badges
from wheelkiln.system import process
from wheelkiln.system.log import Log, redact

from .state import Work

SCHEMA = 1


def pin(project: Project, request: Request) -> TemplateFields:
    if request.ticket:
        return read_template_fields(project, request)
    if request.replay:
        return _replay(project, request, Path(request.replay))
    facts = read_template_fields(project, request)
    scope, pins, chosen, unresolved = Scope(facts), {}, dict(facts.chosen), {}

    def resolve(url: str, ref: str) -> str:
        if f"{url}@{ref}" not in pins:
            pins[f"{url}@{ref}"] = resolve_ref(url, ref, Log())
        return pins[f"{url}@{ref}"]

    with process.supervision():
        for name in (name for name in facts.defaults if name.startswith("ref-")):
            repository = "repo-" + name.removeprefix("ref-")
            if repository in facts.defaults:
                url, ref = (scope.render(f"{{{field}}}", field) for field in (repository, name))
                try:
                    chosen[name] = resolve(url, ref or "HEAD")
                except WheelkilnError as error:
                    unresolved[name] = redact(f"{name} can't be pinned: {error}")
        facts = facts._replace(chosen=chosen, unresolved=unresolved)
        for wheel in project.config.wheels.values():
            if wheel.default and wheel.source.startswith("git+"):
                source = parse_source(
                    Scope(facts).render(wheel.source, "source"), project.root, "source"
                )
                assert isinstance(source, GitRef)
                try:
                    resolve(source.url, source.ref)
                except WheelkilnError:
                    continue  # Its own job will say so.
    return facts._replace(pins=pins)


def write_record(project: Project, work: Work) -> None:
    write_badges(project.root, work.records or [])
    write_json(project.root / FOLDER / "nightly.json", _record(work))


def _record(work: Work) -> dict[str, object]:
    facts = work.facts
    pinned = {name: pin for job in work.records or [] for name, pin in job.get("pins", {}).items()}
    return {
        "schema": SCHEMA,
        "date": facts.fields["date"](),
        "commit": work.plan.head,
        "inputs": {name: redact(value) for name, value in facts.chosen.items()},
        "unresolved": dict(facts.unresolved),
        "pins": {redact(name): value for name, value in {**facts.pins, **pinned}.items()},
    }


def _replay(project: Project, request: Request, path: Path) -> TemplateFields:
    if request.set:
        raise ConfigError("--replay takes its inputs from the record, so it takes no --set.")
    try:
        recorded = json.loads(path.read_text(encoding="utf-8-sig"))
        if recorded["schema"] > SCHEMA:
            raise WheelkilnError(f"{path} is from a newer wheelkiln. Upgrade.")
        ticket = msgspec.convert({**recorded, "head": recorded["commit"]}, Ticket)
    except (OSError, ValueError, KeyError, TypeError, msgspec.ValidationError):
        raise ConfigError(
            f"--replay: {path} is no nightly.json. Name a kept copy of one."
        ) from None
    if ticket.head != commit_of(project.root, "HEAD"):
        raise ConfigError(f"that nightly was of the commit {ticket.head}. Check it out first.")
    return read_template_fields(project, msgspec.structs.replace(request, ticket=ticket))
