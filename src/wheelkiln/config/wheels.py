"""Finds the table of each wheel that the command line names."""

import msgspec

from wheelkiln.errors import ConfigError, suggest

from .decode import child
from .project import TABLE, Project, corpus_table, normalise, read_wheel, recipes
from .schema import Wheel
from .sources import guess_name, parse_source


def wheel_key(name: str) -> str:
    """Return the dotted key of a wheel's table, for messages."""
    return child(f"{TABLE}.wheels", name)


def uses_installed_compiler(wheel: Wheel) -> bool:
    """Return whether a table chooses the machine's compiler, or leaves that to a Dockerfile."""
    # A project builds an image for its wheel in order to use that image's tools and libraries.
    brings_compiler = bool(wheel.builder) or "CXX" in (*wheel.env, *wheel.pass_env)
    is_chosen = wheel.compiler == "installed" or (wheel.compiler == "auto" and brings_compiler)
    return is_chosen or bool(wheel.dockerfile)


def choose_wheels(project: Project, names: list[str], source: str | None) -> list[str]:
    """Return the wheels that were named, as the configuration spells them, or the default ones.

    A name may also be a recipe's. With `--source` it may be anything.
    """
    configured = project.config.wheels
    if source and len(names) > 1:
        raise ConfigError("--source replaces one wheel's source. Name one wheel, or none.")
    if source and not names:
        names = [guess_name(parse_source(source, project.root, "--source"))]
    if not names:
        return [name for name, wheel in configured.items() if wheel.default]
    spelling = {normalise(name): name for name in configured}
    chosen = [spelling.get(normalise(name), name) for name in names]
    for name in chosen:
        if name not in configured and not source and normalise(name) not in recipes():
            fix = suggest(name, {*configured, *recipes()})
            raise ConfigError(f"no wheel is named {name!r}. {fix}")
    return list(dict.fromkeys(chosen))


def find_wheel(project: Project, name: str, source: str | None) -> Wheel:
    """Return a wheel's table or recipe, with `--source` applied."""
    table = {"source": source} if source else corpus_table(name)
    wheel = project.config.wheels.get(name) or read_wheel(name, table)
    if source and source != wheel.source:
        # `paths` describes the table's own source.
        return msgspec.structs.replace(wheel, source=source, paths=None)
    return wheel
