"""Finds which wheels of a table need each other."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from wheelkiln.config.decode import read_pyproject, value_at
from wheelkiln.config.project import PACKAGE_NAME, Project, normalise
from wheelkiln.config.schema import Wheel
from wheelkiln.config.wheels import wheel_key
from wheelkiln.errors import ConfigError, suggest


class Need(NamedTuple):
    """Another wheel that a wheel needs."""

    name: str
    """The other wheel's name, or its job's id once cells are paired."""
    requirement: str | None
    """The requirement that it was inferred from, or None if `needs` lists it."""


Needs = dict[str, list[Need]]


def read_needs(project: Project, wheels: Mapping[str, Wheel]) -> Needs:
    """Return what each wheel needs. An inferred need that would form a cycle is left out."""
    spelling = {normalise(name): name for name in project.config.wheels}
    needs = {name: _listed(name, wheel, spelling) for name, wheel in wheels.items()}
    for name, listed in needs.items():
        if other := next((n.name for n in listed if _leads_to(needs, n.name, name)), None):
            raise ConfigError(
                f"{wheel_key(name)}.needs: there is a cycle, since {other} needs {name} first. "
                "Remove one of these links."
            )
    if len(wheels) < 2:
        return needs

    # Many wheels may share one source, whose file is then parsed once.
    read = cache(_pyproject)
    documents = {name: read(project.root / wheel.source) for name, wheel in wheels.items()}
    # A wheel that is built only when named may take hours, so only `needs` brings it in.
    by_package = {
        normalise(str(value_at(documents[name], "project.name") or name)): name
        for name, wheel in project.config.wheels.items()
        if wheel.default
    }
    # What a build needs comes first, so that it survives a cycle through run-time dependencies.
    for key in ("build-system.requires", "project.dependencies"):
        found = {}
        for name, wheel in wheels.items():
            own = wheel.requires if key == "build-system.requires" else []
            inferred = _inferred([*own, *_texts(documents[name], key)], by_package)
            found[name] = list({need.name: need for need in (*inferred, *needs[name])}.values())
        for name, known in needs.items():
            acyclic = [need for need in found[name] if not _leads_to(found, need.name, name)]
            needs[name] = [need for need in found[name] if need in known or need in acyclic]
    return needs


def _listed(name: str, wheel: Wheel, spelling: Mapping[str, str]) -> list[Need]:
    """Return a wheel's `needs`. `spelling` has each wheel of the table by its normalised name."""
    for other in wheel.needs:
        if normalise(other) not in spelling:
            raise ConfigError(
                f"{wheel_key(name)}.needs: no wheel of the table is named {other!r}. "
                f"{suggest(other, spelling.values())} A package from an index goes in requires."
            )
    return [Need(spelling[other], None) for other in dict.fromkeys(map(normalise, wheel.needs))]


def _inferred(requirements: Sequence[str], by_package: Mapping[str, str]) -> Iterator[Need]:
    for text in requirements:
        package = PACKAGE_NAME.match(text.strip())
        has_url = re.match(r"[^;]*@", text)
        if package and not has_url and (name := by_package.get(normalise(package[0]))):
            yield Need(name, text)


def _pyproject(folder: Path) -> dict[str, Any]:
    """Return a folder's pyproject.toml. Its own build reports one that can't be read."""
    with suppress(ConfigError, OSError):
        return read_pyproject(folder)
    return {}


def _texts(document: dict[str, Any], key: str) -> list[str]:
    value = value_at(document, key)
    return [text for text in value if isinstance(text, str)] if isinstance(value, list) else []


def _leads_to(needs: Needs, start: str, goal: str) -> bool:
    return goal in (start, *all_needed(needs, start))


def all_needed(needs: Needs, start: str) -> list[str]:
    """Return all that `start` needs, directly or not."""
    found: dict[str, None] = {}
    pending = [start]
    while pending:
        new = [need.name for need in needs.get(pending.pop(), []) if need.name not in found]
        found |= dict.fromkeys(new)
        pending += new
    return list(found)
