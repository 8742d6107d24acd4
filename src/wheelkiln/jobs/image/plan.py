"""Plans image jobs and their tests: which images a change selects, and why."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from wheelkiln.config.globs import PathFilter
from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.jobs.base import ASKED_FOR, NEEDED, JobKind, JobsByName, PlanContext, unselected
from wheelkiln.jobs.selection import Selection
from wheelkiln.matrix.cells import make_cell
from wheelkiln.matrix.matching import image_matches_wheel
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.plan import SPLIT_PLATFORMS, Job, Placement, Skipped
from wheelkiln.repo.ci_event import read_event, why_untrusted
from wheelkiln.repo.git import current_branch

from .graph import ImageSpec, read_graph
from .tables import bases_of, test_settings, watched_paths, where_of

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext


class ImageKind(JobKind):
    """A job for each cell of each image, and one for each selected cell's test."""

    name = "image"
    follows = ("wheel",)
    # Wheels may be built in them.
    goes_first = True

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self._pushes = _should_push(context.project, context.request)
        self._reasons: dict[str, str] = {}
        """Why each selected cell is selected, by job id."""
        self._wheel_ids: dict[str, list[str]] = {}
        self._withheld_tests: list[Skipped] = []

    @cached_property
    def _specs(self) -> dict[str, ImageSpec]:
        """Every cell of every image by job id, each base before its children."""
        context = self.context
        specs = read_graph(context.project, context.fields, nightly=context.is_nightly)
        return {spec.id: spec for spec in specs}

    def select(self, selection: Selection) -> None:
        project, names = self.context.project, self.context.request.names
        if self.is_asked_for:
            _check_names(project, names)
        by_name: dict[str, list[ImageSpec]] = {}
        for spec in self._specs.values():
            by_name.setdefault(spec.name, []).append(spec)
        for name, specs in by_name.items():
            if names:
                reason = ASKED_FOR if name in names else None
            else:
                reason = self._why_changed(name, specs)
            if reason:
                for spec in specs:
                    self._select_cell(selection, spec, reason)

    def follow(self, selection: Selection) -> None:
        for spec in self._specs.values():
            if not spec.table.default:
                continue
            if spec.base and spec.base.id in self._reasons:
                self._select_cell(selection, spec, f"its base {spec.base.name} is selected")
            if spec.table.wheel in selection.selected("wheel"):
                self._select_cell(selection, spec, f"its wheel {spec.table.wheel} is selected")

    def require(self, selection: Selection) -> None:
        for name in selection.names(self.name):
            table = self.context.project.config.images[name]
            for base in bases_of(table):
                selection.offer(self.name, base)
            if table.wheel:
                selection.offer("wheel", table.wheel)

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        names = set(selection.names(self.name))
        if not names:
            return []
        images = [self._image_job(spec) for spec in self._specs.values() if spec.name in names]
        tests = [self._test_job(image) for image in images if not image.on_demand]
        return [*images, *filter(None, tests)]

    def link(self, job: Job, candidates: JobsByName) -> Job:
        """Make an image need the matching cells of its wheel. There may be one for each Python."""
        if job.verifies or not (spec := self._specs[job.id]).table.wheel:
            return job

        found = [w for w in candidates["wheel", spec.table.wheel] if image_matches_wheel(job, w)]
        cells = [make_cell(wheel.cell) for wheel in found]
        for platform in spec.platforms:
            variants = {c.local_version for c in cells if docker_platform(c.platform) == platform}
            if len(variants) != 1:
                raise ConfigError(
                    f"{where_of(spec.name)}.wheel: {len(variants)} variants of {spec.table.wheel} "
                    f"match {spec.tag} on {platform}, and one must. Give the image the wheel's "
                    "framework and cuda axes."
                )

        self._wheel_ids[job.id] = ids = [wheel.id for wheel in found]
        # A wheel leaves in an image only once it has passed its tests.
        tests = candidates["test", spec.table.wheel] if self._pushes else []
        test_ids = [test.id for test in tests if test.verifies in ids]
        # Otherwise the wheel's compile would join the image behind the tests, on their GPU runner.
        placement = job.placement._replace(collects=bool(test_ids))
        needs = [*job.needs, *ids, *test_ids]
        return msgspec.structs.replace(job, needs=needs, placement=placement)

    def skipped(self, planned: Sequence[Job]) -> list[Skipped]:
        context = self.context
        if context.only_kind and (not self.is_asked_for or context.request.names):
            return self._withheld_tests
        defaults = {name: table.default for name, table in context.project.config.images.items()}
        return [*unselected(self.name, defaults, planned), *self._withheld_tests]

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import ImageJobs

        yield ImageJobs(run_context, self.context, self._specs, self._wheel_ids, self._pushes).run

    def _select_cell(self, selection: Selection, spec: ImageSpec, reason: str) -> None:
        self._reasons.setdefault(spec.id, reason)
        selection.select(self.name, spec.name, reason)

    def _why_changed(self, name: str, specs: list[ImageSpec]) -> str | None:
        change, table = self.context.change, specs[0].table
        used = sorted({field for spec in specs for field in spec.inputs})

        def settings(config: Config) -> object:
            return config.images.get(name), [config.inputs.get(field) for field in used]

        if not table.default:
            return None
        chosen = (f"{field} was set" for field in used if field in self.context.fields.chosen)
        return (
            change.touches_inputs(watched_paths(table))
            or change.edits(settings)
            or next(chosen, None)
        )

    def _image_job(self, spec: ImageSpec) -> Job:
        reason = self._reasons.get(spec.id)
        tag = spec.references[0].rpartition("/")[2]
        # Cells that go to different repositories may have one tag.
        if spec.name not in self._in_several_repositories:
            tag = tag.partition(":")[2]
        is_in_registry = bool(spec.given) or (self._pushes and not spec.is_local)
        return Job(
            id=spec.id,
            kind=self.name,
            name=spec.name,
            cell=spec.cell,
            needs=[spec.base.id] if spec.base else [],
            reason=reason or NEEDED,
            conditional=reason is None,
            tags=spec.references,
            title=f"{spec.name} {tag}".strip(),
            placement=Placement(
                platforms=spec.platforms,
                portable=is_in_registry,
                parts=self._parts(spec, is_pushed=is_in_registry),
            ),
            on_demand=reason is None,
        )

    @cached_property
    def _in_several_repositories(self) -> set[str]:
        """The names of the images whose repository depends on the cell."""
        last = {spec.name: spec.repository for spec in self._specs.values()}
        return {spec.name for spec in self._specs.values() if spec.repository != last[spec.name]}

    def _parts(self, spec: ImageSpec, *, is_pushed: bool) -> tuple[str, ...]:
        """Return the platforms of an image that get runners of their own."""
        is_asked = self.context.project.config.ci.runner_per_platform
        if not is_asked or spec.id not in self._splittable:
            return ()
        # An image that isn't pushed can't travel, so its own runner builds what it tests.
        return SPLIT_PLATFORMS if is_pushed else SPLIT_PLATFORMS[1:]

    @cached_property
    def _splittable(self) -> set[str]:
        """The ids of the images that are for both platforms, and can be built apart.

        Runners for one platform start first, before any wheel exists, and keep what they don't
        push. So images that build on each other are split together or not at all.
        """
        arm = SPLIT_PLATFORMS[1]
        for_arm = [spec for spec in self._specs.values() if arm in spec.platforms]
        kept_whole = {
            _family(spec)
            for spec in for_arm
            if spec.table.wheel or set(spec.platforms) != set(SPLIT_PLATFORMS)
        }
        return {spec.id for spec in for_arm if _family(spec) not in kept_whole}

    def _test_job(self, image: Job) -> Job | None:
        table = self._specs[image.id].table
        if not table.test:
            return None
        settings = test_settings(image.name, table)
        if withheld := self.context.change.withholds(settings.gpus):
            title = f"{image.name} tests"
            self._withheld_tests.append(Skipped("test", image.name, withheld, title))
            return None
        return msgspec.structs.replace(
            image,
            id=f"test-{image.id}",
            kind="test",
            needs=[image.id],
            title=f"{image.title} tests",
            placement=image.placement._replace(
                gpus=settings.gpus, time_limit=settings.longest, parts=()
            ),
            verifies=image.id,
        )


def _family(spec: ImageSpec) -> str:
    """Return the id of the first image of the project's own in a chain of bases."""
    return [image.id for image in spec.with_bases() if not image.given][-1]


def _check_names(project: Project, names: list[str]) -> None:
    known = project.config.images
    if not known:
        raise ConfigError(f"pyproject.toml describes no image. Add [{TABLE}.images.NAME].")
    for name in names:
        if name not in known:
            raise ConfigError(f"no image is named {name!r}. {suggest(name, known)}")


def _should_push(project: Project, request: Request) -> bool:
    """Return whether images are pushed: on request, or by default in CI on certain branches."""
    event = read_event()
    is_proposed = why_untrusted(event) is not None
    if request.push and is_proposed:
        raise ConfigError("a pull request pushes nothing. Remove --push or --publish.")
    if request.push is not None or not event or is_proposed or event.tag:
        return bool(request.push)
    branch, config = event.branch or current_branch(project.root), project.config
    return branch == config.main_branch or PathFilter(config.ci.push_branches).matches(branch)
