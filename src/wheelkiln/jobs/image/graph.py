"""Expands every image into its cells, with their templates filled in."""

import graphlib
import hashlib
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from wheelkiln.config.decode import child
from wheelkiln.config.limits import check_cell_count
from wheelkiln.config.project import TABLE, Project
from wheelkiln.config.schema import ImageTable
from wheelkiln.config.templates import Scope, TemplateFields, with_markers
from wheelkiln.errors import ConfigError
from wheelkiln.model.cell import docker_platform

from .references import check_repository, check_tag, fit_tag, parse_reference
from .tables import bases_of, check_table, native_platform, read_cells, where_of

CACHE_KEY_LENGTH = 110
"""What a tag has room for, between `cache-` and the platform."""
_MARKER = "WHEELKILN0{}0"
_WILDCARDS = {"commit": "([0-9a-f]{40})", "commit7": "([0-9a-f]{7})"}


class ImageSpec(NamedTuple):
    """One cell of one image."""

    id: str
    name: str
    table: ImageTable
    cell: dict[str, str]
    base: "ImageSpec | None"
    given: str = ""
    """The name of somebody else's image, which is only tested and built on."""
    repository: str = ""
    tag: str = ""
    """The main tag, without its prefix."""
    tags: tuple[str, ...] = ()
    tag_pattern: str = ""
    """Matches the main tag of any run. If the tag holds the commit, group 1 is that commit."""
    outside: Mapping[str, str] = {}
    """Images from elsewhere, by the build argument that names them."""
    arguments: Mapping[str, str] = {}
    labels: Mapping[str, str] = {}
    stable_settings: object = None
    """The build arguments and labels, with markers for the commit, the branch and the date."""
    platforms: tuple[str, ...] = ()
    cache_key: str = ""
    cache_from: tuple[str, ...] = ()
    inputs: frozenset[str] = frozenset()
    """The declared inputs that its templates use."""
    problem: str = ""
    """Why it can't be built, if one of those inputs could not be pinned."""
    uses_branch: bool = False
    """Whether its templates, or those of its bases, hold `{branch}`."""

    @property
    def references(self) -> list[str]:
        """The image's full names, as `repository:tag`."""
        return [self.given] if self.given else [f"{self.repository}:{tag}" for tag in self.tags]

    @property
    def is_local(self) -> bool:
        """Whether it stays in the engine. A repository with no `/` can't be pushed to."""
        return "/" not in self.repository

    def with_bases(self) -> Iterator["ImageSpec"]:
        """Yield this image, and then each that it is built on."""
        spec: ImageSpec | None = self
        while spec:
            yield spec
            spec = spec.base

    def inputs_tag(self, inputs: str, platform: str | None = None) -> str:
        """Return the `wheelkiln-HASH` reference, which an image has even before it is tested."""
        reference = f"{self.repository}:wheelkiln-{inputs}"
        if platform and len(self.platforms) > 1:
            return f"{reference}-{platform.removeprefix('linux/')}"
        return reference


def read_graph(project: Project, fields: TemplateFields, *, nightly: bool) -> list[ImageSpec]:
    """Return every cell of every image, each base before its children."""
    tables = project.config.images
    for name, table in tables.items():
        check_table(project, name, table)
    try:
        order = graphlib.TopologicalSorter({n: bases_of(t) for n, t in tables.items()})
        names = list(order.static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise ConfigError(f"{TABLE}.images has a cycle: {cycle}. Remove one base.") from None

    by_name: dict[str, list[ImageSpec]] = {}
    specs: list[ImageSpec] = []
    for name in names:
        table, cells = tables[name], read_cells(project, name)
        known = [spec for base in bases_of(table) for spec in by_name[base]]
        bases: list[ImageSpec | None] = [*known]
        # A `base-image` replaces the bases of the graph.
        where = f"{where_of(name)}.base-image"
        if not known or Scope(fields, cells[0]).render(table.base_image, where):
            bases = [None]

        check_cell_count(len(specs) + len(bases) * len(cells), f"{TABLE}.images")
        by_name[name] = [
            _spec(name, table, base, cell, known, fields, nightly)
            for base, cell in product(bases, cells)
        ]
        specs += by_name[name]
    _refuse_shared_tags(specs)
    return specs


def _spec(
    name: str,
    table: ImageTable,
    base: ImageSpec | None,
    own: dict[str, str],
    known_bases: list[ImageSpec],
    fields: TemplateFields,
    nightly: bool,
) -> ImageSpec:
    """Return one cell, made of the image's own values `own` and those of its base."""
    where, cell = where_of(name), {**(base.cell if base else {}), **own}
    digest = hashlib.sha256(repr((base and base.id, sorted(own.items()))).encode()).hexdigest()
    spec = ImageSpec(f"image-{name}-{digest[:8]}", name, table, cell, base)
    values = {**cell, "name": name}
    scope = Scope(fields, values)

    def image(template: str, key: str) -> str:
        text = scope.render(template, f"{where}.{key}")
        if text:
            parse_reference(text, f"{where}.{key}")
        return text

    if table.given:
        given = parse_reference(text := image(table.given, "given"), f"{where}.given")
        tag = given.tag or given.digest[7:19] or "latest"
        return spec._replace(
            given=text, repository=given.repository, tag=tag, inputs=frozenset(scope.used)
        )

    outside = {"BASE_IMAGE": "" if base else image(table.base_image, "base-image")}
    if base:
        values |= {f"base.{axis}": value for axis, value in base.cell.items()}
        values |= {"base.tag": base.tag, "base.name": base.name}
    elif outside["BASE_IMAGE"]:
        values["base.tag"] = _without_prefix(outside["BASE_IMAGE"], known_bases)
    outside["BUILDER_BASE_IMAGE"] = image(table.builder_image, "builder-image")

    def table_from(source: Scope, templates: dict[str, str], key: str) -> dict[str, str]:
        return {k: source.render(v, child(f"{where}.{key}", k)) for k, v in templates.items()}

    tag = scope.render(table.tag, f"{where}.tag", as_tag=True)
    if "tag" not in fields.defaults:
        values.setdefault("tag", tag)
    scope.uses_branch |= bool(base and base.uses_branch)
    tags = _tags(table, tag, scope, fields, where, nightly=nightly)

    stable_scope = Scope(with_markers(fields, _MARKER), values)
    repository = scope.render(table.repository or name.lower(), f"{where}.repository")
    cache_key = scope.render(table.cache_key, f"{where}.cache-key", as_tag=True)[:CACHE_KEY_LENGTH]
    check_tag(f"cache-{cache_key}", f"{where}.cache-key")
    return spec._replace(
        repository=check_repository(repository, f"{where}.repository"),
        tag=tag,
        tags=tags,
        tag_pattern=_pattern(stable_scope.render(table.tag_prefix + table.tag, where, as_tag=True)),
        outside={argument: text for argument, text in outside.items() if text},
        arguments=table_from(scope, table.build_args, "build-args"),
        labels=table_from(scope, table.labels, "labels"),
        stable_settings=[
            table_from(stable_scope, table.build_args, "build-args"),
            table_from(stable_scope, table.labels, "labels"),
        ],
        platforms=_platforms(table, base, where),
        cache_key=cache_key,
        cache_from=tuple(image(template, "cache-from") for template in table.cache_from),
        inputs=frozenset(scope.used),
        problem=scope.problem,
        uses_branch=scope.uses_branch,
    )


def _tags(
    table: ImageTable, tag: str, scope: Scope, fields: TemplateFields, where: str, *, nightly: bool
) -> tuple[str, ...]:
    """Return all of a cell's tags, the main one first. `nightly-tags` are checked in any run."""

    def checked(text: str, key: str) -> str:
        # Whoever names a branch doesn't choose it for a tag, so the tag gives way.
        fitted = fit_tag(text, fields.fields["branch"]()) if scope.uses_branch else text
        return check_tag(fitted, f"{where}.{key}")

    def rendered(templates: list[str], key: str) -> list[str]:
        return [checked(scope.render(t, f"{where}.{key}", as_tag=True), key) for t in templates]

    prefix = scope.render(table.tag_prefix, f"{where}.tag-prefix", as_tag=True)
    tags = [checked(prefix + tag, "tag"), *rendered(table.extra_tags, "extra-tags")]
    nightly_tags = rendered(table.nightly_tags, "nightly-tags")
    return tuple(dict.fromkeys([*tags, *nightly_tags] if nightly else tags))


def _pattern(marked: str) -> str:
    """Turn a tag that was rendered with markers into a regular expression."""
    return re.sub(
        _MARKER.format("([a-z]+7?)"), lambda m: _WILDCARDS.get(m[1], ".+"), re.escape(marked)
    )


def _without_prefix(image: str, bases: list[ImageSpec]) -> str:
    """Return an outside image's tag as `{base.tag}` would be if the graph had built it."""
    tag = parse_reference(image).tag or "latest"
    for base in bases:
        if base.tag_pattern and re.fullmatch(base.tag_pattern, tag):
            return base.tag
    return tag


def _platforms(table: ImageTable, base: ImageSpec | None, where: str) -> tuple[str, ...]:
    """Return the image's Docker platforms, which its base must have too."""
    platforms = []
    for text in table.platforms or [native_platform()]:
        platform = text if "/" in text else docker_platform(text)
        if not re.fullmatch(r"linux/(?:amd64|arm64|ppc64le|s390x|riscv64)", platform):
            raise ConfigError(f"{where}.platforms can't hold {text!r}. Write 'amd64' or 'arm64'.")
        if base and not base.given and platform not in base.platforms:
            raise ConfigError(
                f"{where} is for {platform}. Add that to the platforms of {base.name}."
            )
        platforms.append(platform)
    return tuple(dict.fromkeys(platforms))


def _refuse_shared_tags(specs: list[ImageSpec]) -> None:
    owners: dict[str, ImageSpec] = {}
    for spec in (spec for spec in specs if not spec.given):
        for reference in spec.references:
            other = owners.setdefault(reference, spec)
            if other is not spec:
                axes = [axis for axis in spec.cell if spec.cell[axis] != other.cell.get(axis)]
                fix = f"Put {{{axes[0]}}} into it." if axes else "Give each its own."
                raise ConfigError(
                    f"{where_of(spec.name)}: two cells ({other.name} and {spec.name}) would share "
                    f"the tag {reference}. {fix}"
                )
