"""Reads `[tool.wheelkiln.publish]`, checks it, and fills in its defaults."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from wheelkiln.config.decode import child
from wheelkiln.config.project import Project, check_url, check_variables, parse_size
from wheelkiln.config.release import (
    PUBLISH_TABLE,
    check_nightly_name,
    check_wheel_names,
    released_wheels,
)
from wheelkiln.config.schema import Destination, Publish
from wheelkiln.config.scripts import parse_duration
from wheelkiln.errors import ConfigError
from wheelkiln.matrix.cells import read_axes, variant_axes

PYPI = "pypi"
_PYPI_HOSTS = re.compile(r"(?:.*\.)?pypi\.(?:org|io|python\.org)\.?")
_GITHUB_FILE_SIZE = (2 << 30) - 1


class TargetSettings(NamedTuple):
    """One target's settings: those of PyPI or its replacement, or of a named target."""

    name: str
    table: Destination
    wheels: list[str]
    max_file_bytes: int | None

    @property
    def is_main(self) -> bool:
        """Whether this is the publish table's own target, which is held to PyPI's rules."""
        return self.name == PYPI

    @property
    def where(self) -> str:
        """The name of the target's table, for messages."""
        return PUBLISH_TABLE if self.is_main else child(f"{PUBLISH_TABLE}.targets", self.name)


class PublishSettings(NamedTuple):
    """The publish table, with its sizes, durations and targets parsed."""

    table: Publish
    released: list[str]
    """The project's own wheels that carry the version."""
    variant: dict[str, str]
    targets: list[TargetSettings]
    """In upload order. PyPI is last, since an upload to it can't be undone."""
    max_project_bytes: int
    timeout: float
    wait: float

    @property
    def wheels(self) -> list[str]:
        """The names of the wheels that any target gets."""
        return list(dict.fromkeys(name for target in self.targets for name in target.wheels))

    @property
    def named_targets(self) -> list[TargetSettings]:
        """Every target but the publish table's own."""
        return [target for target in self.targets if not target.is_main]


def read_publishing(project: Project) -> PublishSettings:
    """Return the project's publish settings. Raise `ConfigError` if they are wrong."""
    table = project.config.publish or Publish()
    released = released_wheels(project, table)
    targets = [_named_target(project, released, *item) for item in table.targets.items()]
    if table.pypi and released:
        targets.append(_main_target(table, released))
    if not any(target.wheels for target in targets):
        raise ConfigError(
            f"{PUBLISH_TABLE} has nothing to publish. List the project's own package under wheels, "
            "or add a target that lists its wheels."
        )
    if table.retries < 0:
        raise ConfigError(f"{PUBLISH_TABLE}.retries can't be negative. Write 0 for none.")
    check_nightly_name(table, released)
    return PublishSettings(
        table,
        released,
        read_axes(table.variant, f"{PUBLISH_TABLE}.variant", variant_axes()),
        targets,
        parse_size(table.max_project_size, f"{PUBLISH_TABLE}.max-project-size"),
        parse_duration(table.timeout, f"{PUBLISH_TABLE}.timeout"),
        parse_duration(table.wait, f"{PUBLISH_TABLE}.wait"),
    )


def _main_target(table: Publish, released: list[str]) -> TargetSettings:
    if not table.repository_url:
        raise ConfigError(
            f"{PUBLISH_TABLE}.repository-url is empty. To leave PyPI out, set pypi = false."
        )
    own = Destination(
        repository_url=table.repository_url,
        index_url=table.index_url,
        sdist=table.sdist,
        password_env="TWINE_PASSWORD",
    )
    _check_urls(own, PUBLISH_TABLE)
    return TargetSettings(
        PYPI, own, released, parse_size(table.max_file_size, f"{PUBLISH_TABLE}.max-file-size")
    )


def _named_target(
    project: Project, released: list[str], name: str, table: Destination
) -> TargetSettings:
    where = child(f"{PUBLISH_TABLE}.targets", name)
    if bool(table.repository_url) == bool(table.github_release):
        raise ConfigError(
            f'{where} needs either a repository-url, or github-release = "v{{version}}".'
        )
    _check_urls(table, where)
    if name == PYPI or _PYPI_HOSTS.fullmatch(urlsplit(table.repository_url).hostname or ""):
        raise ConfigError(
            f"{where}: PyPI has its own rules, so it is set in [{PUBLISH_TABLE}] itself."
        )
    if table.github_repository and not re.fullmatch(r"[\w-]+/[\w.-]+", table.github_repository):
        raise ConfigError(f"{where}.github-repository must be like 'owner/name'.")
    tag = table.github_release.replace("{version}", "1") if released else table.github_release
    if tag and not re.fullmatch(r"\w[\w.+/-]*", tag):
        fields = "{version} as its one field" if released else "no field: no wheel has a version"
        raise ConfigError(f"{where}.github-release must be a git tag, with {fields}.")
    check_variables([table.password_env or "none"], f"{where}.password-env")
    limit = _GITHUB_FILE_SIZE if table.github_release else None
    if table.max_file_size:
        limit = parse_size(table.max_file_size, f"{where}.max-file-size")
    wheels = released if table.wheels is None else check_wheel_names(project, table.wheels, where)
    return TargetSettings(name, table, list(dict.fromkeys(wheels)), limit)


def _check_urls(table: Destination, where: str) -> None:
    for key, url in (("repository-url", table.repository_url), ("index-url", table.index_url)):
        check_url(url, f"{where}.{key}", table.password_env or "password-env")
