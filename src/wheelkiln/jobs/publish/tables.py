"""Reads `[tool.wheelkiln.publish]`, checks it, and fills in its defaults."""

import re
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

from .settings import PYPI, PublishSettings, TargetSettings
from .targets import GITHUB_RELEASE, TARGETS

_PYPI_HOSTS = re.compile(r"(?:.*\.)?pypi\.(?:org|io|python\.org)\.?")
_GITHUB_FILE_SIZE = (2 << 30) - 1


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
    variable = table.password_env or "password-env"
    scheme, separator, rest = table.repository_url.partition("://")
    # `check_url` knows only HTTP, and the rest of its checks apply to any target's scheme.
    is_other_kind = separator and scheme in TARGETS.keys() - {"http", "https", GITHUB_RELEASE}
    url = f"https://{rest}" if is_other_kind else table.repository_url
    check_url(url, f"{where}.repository-url", variable)
    check_url(table.index_url, f"{where}.index-url", variable)
