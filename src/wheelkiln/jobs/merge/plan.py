"""Plans merge jobs: one for each Python and platform of a wheel that has `merge = true`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from wheelkiln.config.wheels import find_wheel
from wheelkiln.jobs.base import JobKind, PlanContext
from wheelkiln.jobs.selection import Selection
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.wheel_targets import WheelTarget, read_wheel_matrix
from wheelkiln.model.plan import Job, Placement

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext


class MergeKind(JobKind):
    """A job that joins the wheels of all framework and CUDA versions into one."""

    name = "merge"

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self._cells: defaultdict[str, list[WheelTarget]] = defaultdict(list)
        """The cells that each job merges, by its id."""

    def select(self, selection: Selection) -> None:
        """Select nothing: a wheel is merged whenever all its cells are built."""

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        context = self.context
        # A shard links no wheel.
        if context.request.distribution.shard:
            return []
        for name in selection.names("wheel"):
            is_whole = selection.reason("wheel", name) is not None
            if is_whole and find_wheel(context.project, name, context.request.source).merge:
                matrix = read_wheel_matrix(context.project, context.request, context.fields, name)
                for target in matrix.targets:
                    self._cells[target.merge_id].append(target)
        wheels = {job.id: job for job in earlier if job.kind == "wheel"}
        return [self._job(id, cells, wheels) for id, cells in self._cells.items()]

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import MergeJobs

        yield MergeJobs(run_context, self._cells).run

    def _job(self, id: str, cells: list[WheelTarget], wheels: dict[str, Job]) -> Job:
        first = wheels[cells[0].id]
        cell = {axis: first.cell[axis] for axis in ("python", "platform")}
        # Its checks install the wheels that the cells need.
        needs = (id for target in cells for id in (target.id, *wheels[target.id].needs))
        return msgspec.structs.replace(
            first,
            id=id,
            kind=self.name,
            cell=cell,
            needs=list(dict.fromkeys(needs)),
            title=f"{cell_title(first.name, cell)} merged",
            placement=Placement(platforms=first.placement.platforms, portable=True, collects=True),
        )
