"""Plans the job that installs the project editable, with its extension compiled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from wheelkiln.config.schema import Config
from wheelkiln.jobs.base import ASKED_FOR, JobKind, PlanContext
from wheelkiln.jobs.selection import Selection
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.places import examples_place, ext_place
from wheelkiln.model.plan import Job, Placement
from wheelkiln.repo.examples import find_examples

from .extension import Extension, default_paths, read_extension

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext


class ExtKind(JobKind):
    """Plans the one `ext` job."""

    name = "ext"

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self._extension: Extension | None = None

    def select(self, selection: Selection) -> None:
        context = self.context
        project, config = context.project, context.project.config
        if self.is_asked_for:
            place = ext_place(config, context.request)
            self._extension = read_extension(project, context.request, place)
            selection.select(self.name, self.name, ASKED_FOR)
            return
        # The extension must be installed where the examples run.
        find_place = examples_place if context.cached(find_examples) else ext_place
        place = find_place(config, context.request)
        if config.ext:
            self._extension = read_extension(project, context.request, place)
            paths = default_paths(config) if config.ext.paths is None else config.ext.paths
            if reason := context.change.touches(paths) or context.change.edits(_settings):
                selection.select(self.name, self.name, reason)

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        reason = selection.reason(self.name, self.name)
        if not (self._extension and reason):
            return []
        cell = self._extension.place.cell_json()
        job = Job(
            id=self.name,
            kind=self.name,
            name=self.name,
            cell=cell,
            needs=[],
            reason=reason,
            title=cell_title(self.name, cell),
            placement=Placement(on_shared_disk=True),
        )
        return [job]

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import run_ext

        assert self._extension
        yield partial(run_ext, run_context, self._extension)


def _settings(config: Config) -> object:
    """Return the settings whose edit selects the job."""
    return config.ext and msgspec.structs.replace(config.ext, paths=None)
