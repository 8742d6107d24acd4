"""What a kind of job must provide, and what it is given while it plans."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

from wheelkiln.config.project import Project
from wheelkiln.config.request import Request
from wheelkiln.config.templates import TemplateFields
from wheelkiln.model.plan import Job, Skipped
from wheelkiln.model.results import JobResult
from wheelkiln.repo.change import Change

from .selection import Selection

if TYPE_CHECKING:
    from .job_context import JobRunner
    from .run_context import RunContext

T = TypeVar("T")

ASKED_FOR = "asked for"
NEEDED = "a selected job needs it"

JobsByName = Mapping[tuple[str, str], Sequence[Job]]
"""Jobs by their kind and name."""


@dataclass
class PlanContext:
    """The inputs of one plan."""

    project: Project
    request: Request
    change: Change
    fields: TemplateFields
    only_kind: str | None
    """The kind that the session is named after, or None if it runs every kind."""
    is_nightly: bool = False
    is_offline: bool = True
    """Whether the plan must be made without asking any server."""
    is_released: bool = False
    """Whether planning found the current version on the publish targets."""
    warnings: list[str] = field(default_factory=list)
    _cached: dict[object, Any] = field(default_factory=dict)

    def cached(self, read: Callable[[Project], T]) -> T:
        """Return `read(project)`, computed once however many kinds ask."""
        if read not in self._cached:
            self._cached[read] = read(self.project)
        return cast("T", self._cached[read])


class JobKind(ABC):
    """One kind of job. An instance plans its jobs for one run, and then runs them.

    The planner calls the methods in the order in which they stand here. Planning imports every
    subclass, so a subclass imports what only running needs inside `runner` and `review`.
    """

    name: ClassVar[str]
    follows: ClassVar[tuple[str, ...]] = ()
    """The kinds whose changes can select this kind's jobs."""
    goes_first: ClassVar[bool] = False
    """Whether its jobs are listed, and so started, before those of other kinds."""
    announces_reasons: ClassVar[bool] = False
    """Whether a run begins by saying why each of its jobs was selected."""

    def __init__(self, context: PlanContext) -> None:
        self.context = context

    @property
    def is_asked_for(self) -> bool:
        """Whether the session is this kind's own, such as `nox -s wheels` for wheels."""
        return self.context.only_kind == self.name

    @abstractmethod
    def select(self, selection: Selection) -> None:
        """Add the names that the change or the command line selects."""

    def follow(self, selection: Selection) -> None:  # noqa: B027
        """Also select what is built from something selected. Called until nothing is added."""

    def require(self, selection: Selection) -> None:  # noqa: B027
        """Ask for what this kind's jobs need of any kind. Called until nothing is added."""

    @abstractmethod
    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        """Return a job for each cell in the selection. `earlier` has those of earlier kinds."""

    def link(self, job: Job, candidates: JobsByName) -> Job:
        """Return the job with the needs that can be told only once all candidates are known."""
        return job

    def skipped(self, planned: Sequence[Job]) -> list[Skipped]:
        """Return what is configured and is not among the planned jobs, with the reasons."""
        return []

    @abstractmethod
    def runner(self, run_context: "RunContext") -> "AbstractContextManager[JobRunner]":
        """Return a context manager that yields the function which runs one job."""

    def conclude(self, run_context: "RunContext", results: Sequence[JobResult]) -> None:  # noqa: B027
        """Act on the results of this kind's jobs, including those that never reached `runner`."""

    def review(self, run_context: "RunContext", planned: Sequence[Job]) -> list[str]:
        """Return warnings about work that the plan leaves undone. This may use the network.

        It is called even if the kind has no job, and only on the machine that reports on the run.
        """
        return []


def unselected(
    kind: str, defaults: Mapping[str, bool], planned: Sequence[Job], *, quiet: bool = False
) -> list[Skipped]:
    """Return an entry for each name with no planned job. `defaults` has each one's `default`."""
    names = {job.name for job in planned if job.kind == kind}
    reasons = {True: "none of its paths changed", False: "built only when named"}
    return [
        Skipped(kind, name, reasons[is_default], title=name, quiet=quiet)
        for name, is_default in defaults.items()
        if name not in names
    ]
