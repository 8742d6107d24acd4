"""Which of a project's wheels carry its version, as `[tool.wheelkiln.publish]` says."""

from wheelkiln.errors import ConfigError, suggest

from .project import PACKAGE_NAME, TABLE, Project
from .schema import Publish
from .sources import own_folder

PUBLISH_TABLE = f"{TABLE}.publish"


def released_wheels(project: Project, table: Publish) -> list[str]:
    """Return the project's own wheels that carry its version.

    By default these are the default wheels, and among those the ones whose folder is the nearest
    around the version file.
    """
    wheels = project.config.wheels
    folders = {name: own_folder(project, wheel) for name, wheel in wheels.items()}
    if table.wheels is not None:
        for name in check_wheel_names(project, table.wheels, PUBLISH_TABLE):
            if not folders[name]:
                raise ConfigError(
                    f"{PUBLISH_TABLE}.wheels: {name} is somebody else's package, "
                    f"since its source is not "
                    f"this project's own code, and never goes to PyPI. List it in "
                    f"[{PUBLISH_TABLE}.targets.NAME]."
                )
        return list(dict.fromkeys(table.wheels))
    own = {name: folder for name, folder in folders.items() if folder and wheels[name].default}
    file = (project.root / table.version_file).resolve()
    around = [f for f in own.values() if table.version_file and file.is_relative_to(f)]
    nearest = max(around, default=None)
    return [name for name, folder in own.items() if nearest in (None, folder)]


def check_wheel_names(project: Project, names: list[str], where: str) -> list[str]:
    """Return the names, or raise if one of them is no configured wheel."""
    known = project.config.wheels
    for name in names:
        if name not in known:
            raise ConfigError(f"{where}.wheels: no wheel is named {name!r}. {suggest(name, known)}")
    return names


def check_nightly_name(table: Publish, released: list[str]) -> None:
    """Refuse a `nightly-name` that doesn't give each released package a valid name of its own."""
    is_valid = PACKAGE_NAME.fullmatch(table.nightly_name.replace("{name}", "name"))
    if not is_valid or (len(released) > 1 and "{name}" not in table.nightly_name):
        raise ConfigError(
            f"{PUBLISH_TABLE}.nightly-name must name each package, like '{{name}}-nightly'."
        )


def tested_wheels(project: Project) -> list[str]:
    """Return the wheels that the tests are for. By default these are the project's own."""
    table = project.config.tests
    if table and table.wheels is not None:
        return table.wheels
    wheels = project.config.wheels
    return [name for name, wheel in wheels.items() if (project.root / wheel.source).is_dir()]
