"""Plans wheel jobs: which wheels to build, for which cells, and why."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING

import msgspec

from wheelkiln.config.accept import accepted_for_wheels
from wheelkiln.config.limits import check_cell_count
from wheelkiln.config.patches import read_patches
from wheelkiln.config.project import TABLE
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.config.sources import input_paths
from wheelkiln.config.templates import Scope
from wheelkiln.config.wheels import choose_wheels, find_wheel, wheel_key
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.frameworks import install_settings
from wheelkiln.jobs.base import ASKED_FOR, NEEDED, JobKind, JobsByName, PlanContext, unselected
from wheelkiln.jobs.selection import Selection
from wheelkiln.matrix.cells import cell_title
from wheelkiln.matrix.expand import count_cells
from wheelkiln.matrix.matching import closest_cells, image_matches_wheel
from wheelkiln.matrix.wheel_targets import (
    WheelMatrix,
    WheelTarget,
    matrix_of,
    read_wheel_matrix,
    read_wheel_source,
)
from wheelkiln.model.cell import docker_platform
from wheelkiln.model.plan import Job, Placement, Skipped
from wheelkiln.repo.nightly_labels import nightly_labels

from .needs import Need, Needs, all_needed, read_needs

if TYPE_CHECKING:
    from wheelkiln.jobs.job_context import JobRunner
    from wheelkiln.jobs.run_context import RunContext


class WheelKind(JobKind):
    """A job for each cell of each wheel."""

    name = "wheel"
    follows = ("image",)

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        self.targets: dict[str, WheelTarget] = {}
        """By job id."""
        self.needs: Needs = {}
        """The wheel jobs that each job needs directly, by its id."""
        self._wanted: list[str] = []
        """The ids of the jobs that run whether or not another needs them."""
        self._chosen: set[str] = set()
        """The wheels that the session is about. Their mistakes show even if none is selected."""
        self._dropped: list[Skipped] = []

    def select(self, selection: Selection) -> None:
        project, request = self.context.project, self.context.request
        if self.is_asked_for:
            chosen = choose_wheels(project, request.names, request.source)
            self._chosen = set(chosen)
            if not chosen:
                names = ", ".join(project.config.wheels)
                raise ConfigError(f"every wheel has default = false. Name one: {names}.")
            for name in chosen:
                selection.select(self.name, name, ASKED_FOR)
            return
        defaults = choose_wheels(project, [], None)
        if self.context.only_kind is None:
            self._chosen = set(defaults)
        for name in defaults:
            if reason := self._why_changed(name):
                selection.select(self.name, name, reason)

    def follow(self, selection: Selection) -> None:
        for name, wheel in self.context.project.config.wheels.items():
            if wheel.default and wheel.builder in selection.selected("image"):
                selection.select(self.name, name, f"its builder {wheel.builder} is selected")
            selected = selection.selected(self.name)
            for need in self._needs_by_name[name]:
                if wheel.default and need.name in selected:
                    selection.select(self.name, name, f"it needs {need.name}, which is selected")

    def require(self, selection: Selection) -> None:
        for name in selection.names(self.name):
            builder = self._table(name).builder
            if builder in self.context.project.config.images:
                selection.offer("image", builder)
            for need in self._needs_by_name.get(name, []):
                selection.offer(self.name, need.name)

    def candidates(self, selection: Selection, earlier: Sequence[Job]) -> list[Job]:
        context, listed = self.context, selection.names(self.name)
        names = set(listed)
        in_order = dict.fromkeys([*context.project.config.wheels, *listed])
        to_read = [name for name in in_order if name in names or name in self._chosen]
        # Too many cells are refused before any matrix is expanded.
        matrices = (matrix_of(context.project.config, self._table(name)) for name in to_read)
        check_cell_count(sum(map(count_cells, matrices)), f"{TABLE}.wheels")

        labels = nightly_labels(context.project) if context.request.nightly else {}
        for name in to_read:
            is_only_needed = name not in self._chosen and not selection.reason(self.name, name)
            matrix = self._read_matrix(name, is_only_needed=is_only_needed)
            context.warnings += matrix.warnings
            self._dropped += [
                Skipped(self.name, name, reason, cell_title(name, cell), cell)
                for cell, reason in matrix.dropped
            ]
            for target in matrix.targets if name in names else []:
                self.targets[target.id] = target._replace(nightly=labels.get(name))

        self._pair_cells()
        jobs = [
            _job(target, selection.reason(self.name, target.name), all_needed(self.needs, id))
            for id, target in self.targets.items()
        ]
        self._wanted = [job.id for job in jobs if not job.on_demand]
        return jobs

    def link(self, job: Job, candidates: JobsByName) -> Job:
        """Make a wheel need the cell of its builder image that matches its own."""
        target, known = self.targets[job.id], self.context.project.config.images
        if not target.builder:
            return job
        where = f"{wheel_key(target.name)}.builder"
        if target.builder not in known:
            elsewhere = "An image from elsewhere goes in image."
            fix = suggest(target.builder, known) if known else elsewhere
            raise ConfigError(f"{where}: no image is named {target.builder!r}. {fix}")

        found = [i for i in candidates["image", target.builder] if image_matches_wheel(i, job)]
        if len(found) != 1:
            raise ConfigError(
                f"{where}: {len(found)} cells of {target.builder} match {target.cell.label}, and "
                "one must. They are compared on the axes that both have, and on the platform."
            )
        [image] = found
        # The wheel's tests run in its builder image, so the wheel travels only if that does.
        placement = job.placement._replace(portable=image.placement.portable)
        needs = [image.id, *job.needs]
        return msgspec.structs.replace(job, needs=needs, builder=image.id, placement=placement)

    def skipped(self, planned: Sequence[Job]) -> list[Skipped]:
        if self.context.only_kind:
            return self._dropped
        wheels = self.context.project.config.wheels
        defaults = {name: wheel.default for name, wheel in wheels.items()}
        return [*self._dropped, *unselected(self.name, defaults, planned, quiet=True)]

    @contextmanager
    def runner(self, run_context: "RunContext") -> Iterator["JobRunner"]:
        from .run import WheelJobs

        # A damaged manifest should stop the run before anything is built.
        run_context.wheelhouse.complete_entries()
        own = self.context.request.distribution.job or self._wanted
        needed = {other for id in own for other in all_needed(self.needs, id)}
        try:
            yield WheelJobs(run_context, self.targets, self.needs, unsharded=needed).run
        finally:
            for name in run_context.wheelhouse.reconcile():
                run_context.terminal.warn(
                    f"wheelhouse/{name} is not in the manifest: no check vouches for it"
                )

    @cached_property
    def _needs_by_name(self) -> Needs:
        project = self.context.project
        names = dict.fromkeys([*project.config.wheels, *sorted(self._chosen)])
        return read_needs(project, {name: self._table(name) for name in names})

    def _read_matrix(self, name: str, *, is_only_needed: bool) -> WheelMatrix:
        """Expand a wheel's matrix, and check its patches."""
        project, request = self.context.project, self._request_for(name)
        wheel = self._table(name)
        read_patches(project, name, wheel)
        if wheel.skip_checks:
            # Imported late: few tables have the key, and planning should not pay for the checks.
            from wheelkiln.steps.check import require_known_checks

            require_known_checks(wheel.skip_checks, f"{wheel_key(name)}.skip-checks")
        if not is_only_needed:
            return read_wheel_matrix(project, request, self.context.fields, name)

        # The flags are for the wheel that needs this one, so they give this one no new axis.
        matrix = matrix_of(project.config, wheel)
        entries = matrix.get("include")
        tables = [matrix, *(entries if isinstance(entries, list) else [])]
        known = {"python", *(axis for t in tables if isinstance(t, dict) for axis in t)}
        axes = {axis: values for axis, values in request.axes.items() if axis in known}
        archs = request.archs if "cuda" in known else Request().archs
        request = msgspec.structs.replace(request, axes=axes, archs=archs)
        try:
            return read_wheel_matrix(project, request, self.context.fields, name)
        except ConfigError:
            if not axes:
                raise
            # It has no cell for these flags. `_pair_cells` says what that means.
            return WheelMatrix([], [], [])

    def _pair_cells(self) -> None:
        """Fill `needs` with the matching cell of each needed wheel."""
        by_name: defaultdict[str, list[WheelTarget]] = defaultdict(list)
        for target in self.targets.values():
            by_name[target.name].append(target)
        for target in self.targets.values():
            for need in self._needs_by_name.get(target.name, []):
                self._pair(target, need, by_name[need.name])

    def _pair(self, target: WheelTarget, need: Need, cells: list[WheelTarget]) -> None:
        found = closest_cells(target.cell, cells, any_python=need.requirement is None)
        problem = f"{len(found)} cells of {need.name} match {target.cell.label}, and one must"
        if len(found) == 1:
            self.needs.setdefault(target.id, []).append(need._replace(name=found[0].id))
        elif need.requirement is None:
            raise ConfigError(
                f"{wheel_key(target.name)}.needs: {problem}. They are compared on the axes that "
                "both have, and on the platform."
            )
        else:
            self.context.warnings.append(
                f"{target.name} gets {need.requirement!r} from the index: {problem}"
            )

    def _table(self, name: str) -> Wheel:
        return find_wheel(self.context.project, name, self._request_for(name).source)

    def _request_for(self, name: str) -> Request:
        """Return the request, without `--source` unless that is meant for this wheel."""
        request = self.context.request
        return request if name in self._chosen else msgspec.structs.replace(request, source=None)

    def _why_changed(self, name: str) -> str | None:
        project, change, fields = self.context.project, self.context.change, self.context.fields
        scope = Scope(fields)
        source = read_wheel_source(project, name, None, scope)
        paths = input_paths(project, project.config.wheels[name], source)
        chosen = next((f"{key} was set" for key in fields.chosen if key in scope.used), None)
        settings = partial(_settings, name=name, inputs=sorted(scope.used))
        return change.touches_inputs(paths) or change.edits(settings) or chosen


def _job(target: WheelTarget, reason: str | None, needs: list[str]) -> Job:
    cell = target.cell
    placement = Placement(
        platforms=(docker_platform(cell.platform),),
        portable=True,
        cache_group=(target.name, cell.cuda, cell.platform),
        shards=target.wheel.shards,
    )
    return Job(
        id=target.id,
        kind=WheelKind.name,
        name=target.name,
        cell=cell.to_json(),
        needs=needs,
        reason=reason or NEEDED,
        title=target.title,
        placement=placement,
        on_demand=reason is None,
    )


def _settings(config: Config, name: str, inputs: list[str]) -> object:
    """Return the settings whose edit selects a wheel."""
    wheel = config.wheels.get(name)
    matrix = config.matrix if wheel and wheel.matrix is None else None
    defaults = [config.inputs.get(key) for key in inputs]
    frameworks = install_settings(config)
    place = config.runtime, config.image, config.container_args
    options = config.cache.fingerprints, accepted_for_wheels(config)
    return wheel, matrix, place, options, frameworks, config.compat, defaults
