"""Where wheels and images meet: a wheel is built in an image, and an image takes a wheel."""

from collections.abc import Mapping

import msgspec

from wheelkiln.config.decode import child
from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.request import Request
from wheelkiln.config.schema import Config, Wheel
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.jobs.image import plan as images
from wheelkiln.jobs.image.graph import ImageSpec
from wheelkiln.jobs.image.tables import bases_of, where_of
from wheelkiln.jobs.publish.plan import nightly_labels
from wheelkiln.jobs.wheel import plan as wheels
from wheelkiln.jobs.wheel.plan import WheelTarget
from wheelkiln.matrix.cells import docker_platform
from wheelkiln.model.plan import Plan

from .state import Work


def plan_builds(
    work: Work,
    project: Project,
    request: Request,
    chosen: Mapping[str, Wheel],
    why_wheels: Mapping[str, str],
    why_images: Mapping[str, str],
) -> None:
    """Add the wheels and images that have a reason, and just those cells that they need.

    The `chosen` wheels are read even with no reason, so that their mistakes show.
    """
    plan, config = work.plan, project.config
    tables = config.wheels | dict(chosen)
    needed_wheels, needed_images = _needed(
        config, tables, {*why_wheels}, {work.images[id].name for id in why_images}
    )
    read = {name: table for name, table in tables.items() if name in {*chosen, *needed_wheels}}
    targets = wheels.read_targets(plan, project, request, work.facts, read)
    labels = nightly_labels(project) if request.nightly else {}
    work.targets = {id: t._replace(nightly=labels.get(t.name)) for id, t in targets.items()}
    specs = [spec for spec in work.images.values() if spec.name in needed_images]
    images.plan_images(plan, specs, why_images)
    wheels.plan_wheels(
        plan, targets, dict.fromkeys(needed_wheels, images.NEEDED) | dict(why_wheels)
    )
    _connect(plan, project, specs, targets)
    plan.sort()
    roots = [
        j.id
        for j in plan.jobs
        if j.id in why_images or (j.kind == "wheel" and j.name in why_wheels)
    ]
    plan.jobs = plan.only(roots).jobs


def _needed(
    config: Config, tables: Mapping[str, Wheel], wheels: set[str], images: set[str]
) -> tuple[set[str], set[str]]:
    count = -1
    while count != (count := len(images) + len(wheels)):
        images |= {tables[name].builder for name in wheels} & config.images.keys()
        images |= {base for name in images for base in bases_of(config.images[name])}
        wheels |= {config.images[name].wheel for name in images} - {""}
    return wheels, images


def spread(
    project: Project, specs: list[ImageSpec], images: dict[str, str], wheels: dict[str, str]
) -> None:
    """Add all that is made from what they hold: images by the ids of cells, and wheels by name."""
    count = -1
    while count != (count := len(images) + len(wheels)):
        for spec in (spec for spec in specs if spec.table.default):
            if spec.base and spec.base.id in images:
                images.setdefault(spec.id, f"its base {spec.base.name} is selected")
            if spec.table.wheel in wheels:
                images.setdefault(spec.id, f"its wheel {spec.table.wheel} is selected")
        selected = {spec.name for spec in specs if spec.id in images}
        for name, wheel in project.config.wheels.items():
            if wheel.builder in selected and wheel.default:
                wheels.setdefault(name, f"its builder {wheel.builder} is selected")


def _connect(
    plan: Plan, project: Project, specs: list[ImageSpec], targets: Mapping[str, WheelTarget]
) -> None:
    """Each job comes to need the cells of the other kind that match its own."""
    by_id = {spec.id: spec for spec in specs}
    for index, job in enumerate(plan.jobs):
        if job.id in targets and targets[job.id].builder:
            more = [_builder(project, specs, targets[job.id]).id]
        elif job.id in by_id and by_id[job.id].table.wheel:
            more = _wheels(by_id[job.id], targets)
        else:
            continue
        plan.jobs[index] = msgspec.structs.replace(job, needs=[*job.needs, *more])


def _builder(project: Project, specs: list[ImageSpec], target: WheelTarget) -> ImageSpec:
    where, known = f"{child(f'{TABLE}.wheels', target.name)}.builder", project.config.images
    if target.builder not in known:
        fix = suggest(target.builder, known) if known else "An image from elsewhere goes in image."
        raise ConfigError(f"{where}: no image is named {target.builder!r}. {fix}")
    found = [spec for spec in specs if spec.name == target.builder and _matches(spec, target)]
    if len(found) != 1:
        raise ConfigError(
            f"{where}: {len(found)} cells of {target.builder} match {target.cell.label}, and one "
            "must. They are compared on the axes that both have, and on the platform."
        )
    return found[0]


def _wheels(spec: ImageSpec, targets: Mapping[str, WheelTarget]) -> list[str]:
    """There may be one for each Python: an installer can choose among those."""
    found = [t for t in targets.values() if t.name == spec.table.wheel and _matches(spec, t)]
    for platform in spec.platforms:
        variants = {
            t.cell.local_version for t in found if docker_platform(t.cell.platform) == platform
        }
        if len(variants) != 1:
            raise ConfigError(
                f"{where_of(spec.name)}.wheel: {len(variants)} variants of {spec.table.wheel} "
                f"match {spec.tag} on {platform}, and one must. Give the image the wheel's torch "
                "and cuda axes."
            )
    return [target.id for target in found]


def _matches(spec: ImageSpec, target: WheelTarget) -> bool:
    """An image's `image.cuda = 13.0.1` matches a wheel's `cuda = 13.0`."""
    wanted = target.cell.to_json()
    if not spec.given and docker_platform(wanted["platform"]) not in spec.platforms:
        return False
    for key, value in spec.cell.items():
        axis = key.rpartition(".")[2]
        if axis != "platform" and wanted.get(axis, value).split(".")[:2] != value.split(".")[:2]:
            return False
    return True
