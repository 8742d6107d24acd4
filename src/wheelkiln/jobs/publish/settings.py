"""`[tool.wheelkiln.publish]`, checked and with its defaults filled in."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from wheelkiln.config.decode import child
from wheelkiln.config.project import (
    PACKAGE_NAME,
    TABLE,
    Project,
    check_url,
    check_variables,
    parse_size,
)
from wheelkiln.config.schema import Destination, Publish
from wheelkiln.config.scripts import parse_duration
from wheelkiln.config.sources import own_folder
from wheelkiln.errors import ConfigError, suggest
from wheelkiln.matrix.cells import read_axes

WHERE = f"{TABLE}.publish"
PYPI = "pypi"
_PYPI_HOSTS = re.compile(r"(?:.*\.)?pypi\.(?:org|io|python\.org)\.?")
_GITHUB_FILE_SIZE = (2 << 30) - 1


class TargetSettings(NamedTuple):
    """A place that takes files: PyPI or what stands in for it, or a named target."""

    name: str
    table: Destination
    wheels: list[str]
    max_file_bytes: int | None

    @property
    def where(self) -> str:
        return WHERE if self.name == PYPI else child(f"{WHERE}.targets", self.name)


class PublishSettings(NamedTuple):
    table: Publish
    released: list[str]
    """The project's own wheels that carry the version."""
    variant: dict[str, str]
    targets: list[TargetSettings]
    """PyPI comes last: it alone takes nothing back, and a release that it holds is whole."""
    max_project_bytes: int
    timeout: float
    wait: float

    @property
    def wheels(self) -> list[str]:
        return list(dict.fromkeys(name for target in self.targets for name in target.wheels))

    @property
    def named_targets(self) -> list[TargetSettings]:
        return [target for target in self.targets if target.name != PYPI]


def read_publishing(project: Project) -> PublishSettings:
    table = project.config.publish or Publish()
    released = released_wheels(project, table)
    targets = [_named(project, released, *item) for item in table.targets.items()]
    if table.pypi and released:
        targets.append(_pypi(table, released))
    if not any(target.wheels for target in targets):
        raise ConfigError(
            f"{WHERE} has nothing to publish. List the project's own package under wheels, "
            "or add a target that lists its wheels."
        )
    if table.retries < 0:
        raise ConfigError(f"{WHERE}.retries can't be negative. Write 0 for none.")
    if not PACKAGE_NAME.fullmatch(table.nightly_name.replace("{name}", "name")) or (
        len(released) > 1 and "{name}" not in table.nightly_name
    ):
        raise ConfigError(f"{WHERE}.nightly-name must name each package, like '{{name}}-nightly'.")
    return PublishSettings(
        table,
        released,
        read_axes(table.variant, f"{WHERE}.variant", ("torch", "tensorflow", "cuda")),
        targets,
        parse_size(table.max_project_size, f"{WHERE}.max-project-size"),
        parse_duration(table.timeout, f"{WHERE}.timeout"),
        parse_duration(table.wait, f"{WHERE}.wait"),
    )


def released_wheels(project: Project, table: Publish) -> list[str]:
    wheels = project.config.wheels
    folders = {name: own_folder(project, wheel) for name, wheel in wheels.items()}
    if table.wheels is not None:
        for name in _known(project, table.wheels, WHERE):
            if not folders[name]:
                raise ConfigError(
                    f"{WHERE}.wheels: {name} is somebody else's package, since its source is not "
                    f"this project's own code, and never goes to PyPI. List it in [{WHERE}."
                    "targets.NAME]."
                )
        return list(dict.fromkeys(table.wheels))
    own = {name: folder for name, folder in folders.items() if folder and wheels[name].default}
    file = (project.root / table.version_file).resolve()
    around = [f for f in own.values() if table.version_file and file.is_relative_to(f)]
    return [name for name, folder in own.items() if not around or folder == max(around)]


def _pypi(table: Publish, released: list[str]) -> TargetSettings:
    if not table.repository_url:
        raise ConfigError(f"{WHERE}.repository-url is empty. To leave PyPI out, set pypi = false.")
    own = Destination(
        repository_url=table.repository_url,
        index_url=table.index_url,
        sdist=table.sdist,
        password_env="TWINE_PASSWORD",
    )
    _check_urls(own, WHERE)
    return TargetSettings(
        PYPI, own, released, parse_size(table.max_file_size, f"{WHERE}.max-file-size")
    )


def _named(project: Project, released: list[str], name: str, table: Destination) -> TargetSettings:
    where = child(f"{WHERE}.targets", name)
    if bool(table.repository_url) == bool(table.github_release):
        raise ConfigError(
            f'{where} needs either a repository-url, or github-release = "v{{version}}".'
        )
    _check_urls(table, where)
    if name == PYPI or _PYPI_HOSTS.fullmatch(urlsplit(table.repository_url).hostname or ""):
        raise ConfigError(f"{where}: PyPI has its own rules, so it is set in [{WHERE}] itself.")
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
    wheels = released if table.wheels is None else _known(project, table.wheels, where)
    return TargetSettings(name, table, list(dict.fromkeys(wheels)), limit)


def _check_urls(table: Destination, where: str) -> None:
    for key, url in (("repository-url", table.repository_url), ("index-url", table.index_url)):
        check_url(url, f"{where}.{key}", table.password_env or "password-env")


def _known(project: Project, names: list[str], where: str) -> list[str]:
    known = project.config.wheels
    for name in names:
        if name not in known:
            raise ConfigError(f"{where}.wheels: no wheel is named {name!r}. {suggest(name, known)}")
    return names
