"""Plans example jobs: which examples a change selects, and why."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from wheelkiln.config.accept import if_accepted
from wheelkiln.config.decode import child
from wheelkiln.config.project import TABLE, Project, examples_root
from wheelkiln.config.schema import Config
from wheelkiln.config.scripts import ScriptSettings
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.jobs.base import ASKED_FOR, JobKind, PlanContext
from wheelkiln.jobs.selection import Selection
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.places import Place, examples_place
from wheelkiln.model.plan import Job, Placement, Skipped
from wheelkiln.repo.change import Change
from wheelkiln.repo.examples import EXAMPLE_SCRIPT, find_examples, why_no_root

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext

_WHERE = f"{TABLE}.examples"


class ExampleKind(JobKind):
    """A job for each selected example, which runs after the extension is installed."""

    name = "example"
    follows = ("ext",)
    announces_reasons = True

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self._settings: dict[str, ScriptSettings] = {}
        self._place = Place(None, None)
        self._skipped: list[Skipped] = []
        self._ext_reason: str | None = None

    def select(self, selection: Selection) -> None:
        context = self.context
        config, names = context.project.config, context.cached(find_examples)
        for name in [*names, *config.examples.overrides]:
            self._settings[name] = _settings(config, name)
        self._check_table(names)
        if names:
            self._place = examples_place(config, context.request)

        self._ext_reason = selection.reason("ext", "ext")
        for name, reason in sorted(self._reasons(names).items()):
            if withheld := context.change.withholds(self._settings[name].gpus):
                self._skipped.append(Skipped(self.name, name, withheld, title=name))
            else:
                selection.select(self.name, name, reason)

    def require(self, selection: Selection) -> None:
        if selection.selected(self.name) and self.context.project.config.ext:
            selection.require("ext", "ext", self._ext_reason or "the examples need it")

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        cell = self._place.cell_json()
        return [
            Job(
                id=_id(name),
                kind=self.name,
                name=name,
                cell=cell,
                needs=["ext"] if self.context.project.config.ext else [],
                reason=reason,
                title=cell_title(name, cell),
                placement=Placement(self._settings[name].gpus, self._settings[name].longest),
            )
            for name, reason in selection.selected(self.name).items()
        ]

    def skipped(self, planned: Sequence[Job]) -> list[Skipped]:
        return self._skipped

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import run_example

        yield partial(run_example, run_context, self._place, self._settings)

    def _check_table(self, names: list[str]) -> None:
        """Refuse a missing root folder, and overrides for no example."""
        project = self.context.project
        problem = why_no_root(project)
        if problem and (self.is_asked_for or "examples" in project.table):
            raise ConfigError(problem)
        for name in project.config.examples.overrides:
            if name not in names:
                key = child(f"{_WHERE}.overrides", name)
                problem = f"{key} has no effect: {_no_such_example(name, names)}"
                warning = if_accepted(project.config, "unused-key", problem, ConfigError)
                self.context.warnings.append(warning)

    def _reasons(self, names: list[str]) -> dict[str, str]:
        """Return why each selected example is selected."""
        project, change = self.context.project, self.context.change
        if asked := self.context.request.names:
            root = examples_root(project.config)
            return {_resolve_name(text, root, names): ASKED_FOR for text in asked}
        if reason := self._ext_reason or change.touches(project.config.examples.watch):
            return dict.fromkeys(names, reason)
        reasons, without_script = _changed_examples(project, change, names)
        self._skipped += [
            Skipped(self.name, folder, f"has no {EXAMPLE_SCRIPT}", title=folder)
            for folder in without_script
        ]
        return reasons


def _changed_examples(
    project: Project, change: Change, names: list[str]
) -> tuple[dict[str, str], list[str]]:
    """Return the reason for each changed example, and the changed folders that have no script."""
    root, known = examples_root(project.config), set(names)
    below: dict[str, list[str]] = {}
    for name in names:
        for folder in _parents(name):
            below.setdefault(folder, []).append(name)

    # One path for each folder will do.
    paths = {
        path[len(root) :].rpartition("/")[0]: path.rstrip("/")
        for path in reversed(change.paths)
        if path.startswith(root)
    }
    without_script = []
    own: dict[str, str] = {}
    from_above: dict[str, str] = {}
    for folder, path in sorted(paths.items()):
        if example := next((f for f in (folder, *_parents(folder)) if f in known), None):
            own.setdefault(example, f"{path} changed")
        elif folder in below:
            from_above |= dict.fromkeys(below[folder], f"{path} changed")
        elif folder and (project.root / root / folder).is_dir():
            without_script.append(folder)

    edited = {name: why for name in names if (why := _why_edited(change, name))}
    return edited | from_above | own, without_script


def _why_edited(change: Change, name: str) -> str | None:
    """Return a reason if the change edits a setting that affects this example, or else None."""

    def relevant_settings(config: Config) -> object:
        table = config.examples
        where = table.cell is not None or table.image
        runtime = (config.runtime, config.image, config.container_args) if where else None
        return examples_root(config), table.cell, table.image, runtime, _settings(config, name)

    return change.edits(relevant_settings)


def _parents(path: str) -> Iterator[str]:
    """Yield the folders above a path, ending with the empty path for the root."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def _settings(config: Config, name: str) -> ScriptSettings:
    settings = ScriptSettings().overlaid(config.examples, _WHERE)
    if override := config.examples.overrides.get(name):
        return settings.overlaid(override, child(f"{_WHERE}.overrides", name))
    return settings


def _resolve_name(asked: str, root: str, names: list[str]) -> str:
    """Return the example that a name on the command line means.

    A path from the project's root is accepted too, since that is what a shell completes.
    """
    path = os.path.normpath(asked)
    for name in (path, path.removeprefix(root)):
        if name in names:
            return name
    raise ConfigError(_no_such_example(asked, names))


def _no_such_example(name: str, names: list[str]) -> str:
    none_at_all = f"No folder below {_WHERE}.root holds a {EXAMPLE_SCRIPT}."
    return f"no example is named {name!r}. {suggest(name, names) if names else none_at_all}"


def _id(name: str) -> str:
    """Return a job id that is safe as a file name and as a shell word, for any folder name."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    return "-".join(filter(None, ["example", readable, digest]))
